"""A real S3 server on loopback, and a proxy in front of it that counts requests and can fail."""

import json
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import boto3

from tests.support.harness import free_port
from tests.support.monitoring import answers
from tests.support.processes import wait_until


def aws_settings(directory):
    """Explicit credentials and endpoint, so that the client looks nothing up."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
        "AWS_ACCESS_KEY_ID": "test-key",
        "AWS_SECRET_ACCESS_KEY": "test-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(directory / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(directory / "none"),
    }


#: An identity that may write to the bucket, and neither list nor read it.
UPLOAD_ONLY = {"AWS_ACCESS_KEY_ID": "upload-key", "AWS_SECRET_ACCESS_KEY": "upload-secret"}


def start_seaweedfs(weed, processes, aws, more=()):
    """`more` has further identities, each as its keys and its actions."""
    (data := processes.directory / "seaweed").mkdir()
    identities = [
        {
            "name": keys["AWS_ACCESS_KEY_ID"],
            "credentials": [{"accessKey": keys["AWS_ACCESS_KEY_ID"], "secretKey": keys["AWS_SECRET_ACCESS_KEY"]}],
            "actions": actions,
        }
        for keys, actions in ((aws, ["Admin", "Read", "List", "Write"]), (UPLOAD_ONLY, ["Write:logs"]), *more)
    ]
    (config := processes.directory / "identities.json").write_text(json.dumps({"identities": identities}))
    ports = [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    s3 = [
        "-s3",
        f"-s3.config={config}",
        f"-s3.port={aws['AWS_ENDPOINT_URL'].rpartition(':')[2]}",
        f"-s3.port.grpc={free_port()}",
        "-s3.port.iceberg=0",
    ]
    local = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=16"]
    server = processes.spawn(
        weed, "server", f"-dir={data}", "-volume.max=32", "-volume.minFreeSpace=0", *local, *ports, *s3, env=aws
    )
    wait_until(lambda: answers(f"{aws['AWS_ENDPOINT_URL']}/healthz"), what="SeaweedFS")
    keys = {"aws_access_key_id": aws["AWS_ACCESS_KEY_ID"], "aws_secret_access_key": aws["AWS_SECRET_ACCESS_KEY"]}
    client = boto3.Session(**keys, region_name="us-east-1").client("s3", endpoint_url=aws["AWS_ENDPOINT_URL"])
    # SeaweedFS also makes a bucket at the first upload, which may have come already.
    with suppress(client.exceptions.BucketAlreadyExists, client.exceptions.BucketAlreadyOwnedByYou):
        client.create_bucket(Bucket="logs")
    # It answers some seconds before it can store anything, and may hold its second upload for 15 s.
    for _ in range(2):
        client.put_object(Bucket="logs", Key="ready", Body=b"x" * 2000)
    return server, client


@dataclass
class Proxy:
    url: str = ""
    #: Every connection is closed without a reply.
    is_down: bool = False
    #: A request whose path holds this gets 403.
    refuses: str | None = None
    #: The method and path of each, whatever became of it.
    requests: list = field(default_factory=list)


@contextmanager
def proxy_to(url):
    proxy = Proxy()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            proxy.requests.append((self.command, path := unquote(self.path)))
            if proxy.is_down:
                self.close_connection = True
                return
            refused = proxy.refuses and proxy.refuses in path
            status, body = (403, b"<Error><Code>AccessDenied</Code></Error>") if refused else self.forward(sent)
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_GET

        def forward(self, sent):
            with closing(HTTPConnection(url.removeprefix("http://"), timeout=30)) as store:
                store.request(self.command, self.path, sent, dict(self.headers))
                response = store.getresponse()
                return response.status, response.read()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        proxy.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield proxy
        finally:
            server.shutdown()
