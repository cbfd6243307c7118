"""An S3 endpoint in memory. Unlike a real server, it lets a test say when an object was stored, and how it fails."""

import threading
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from sidecar.core.encodings import zstd
from sidecar.core.records import timestamp
from sidecar.store import segments
from tests.support.enforced import Enforced
from tests.support.s3 import aws_settings

ADDRESS = "s3://logs/app"
_PAGE = 1000


@dataclass
class Bucket:
    delay_s: float = 0
    #: The environment of a client.
    aws: dict = field(default_factory=dict)
    #: The content and time of each, by key.
    objects: dict = field(default_factory=dict)
    #: The status and code that a GET of this key has, or None to close the connection.
    failing: dict = field(default_factory=dict)
    #: If given, segments are refused to every other access key.
    reader: str | None = None
    downloads: Counter = field(default_factory=Counter)

    def add_segment(self, lines, began, stored):
        key = f"app/{segments.archived_path(segments.sealed_path(Path(segments.new_name(began))))}"
        self.objects[key] = zstd.compress(lines), stored
        return key

    @property
    def withdrawals(self):
        return [key for key in list(self.objects) if key.endswith(".withdrawn.json")]

    def listing(self, query):
        after = query.get("continuation-token") or query.get("start-after", "")
        keys = sorted(key for key in list(self.objects) if key.startswith(query["prefix"]) and key > after)
        rows = [
            f"<Contents><Key>{key}</Key><LastModified>{timestamp(self.objects[key][1])}</LastModified>"
            f"<Size>{len(self.objects[key][0])}</Size></Contents>"
            for key in keys[:_PAGE]
        ]
        if keys[_PAGE:]:
            rows += f"<IsTruncated>true</IsTruncated><NextContinuationToken>{keys[_PAGE - 1]}</NextContinuationToken>"
        return f"<ListBucketResult>{''.join(rows)}</ListBucketResult>".encode()

    def get(self, key, authorization):
        if key.endswith(segments.SEALED):
            self.downloads[key] += 1
            if self.reader and f"Credential={self.reader}/" not in authorization:
                return 403, b"<Error><Code>AccessDenied</Code></Error>"
        if key not in self.failing:
            return 200, self.objects[key][0]
        failure = self.failing[key]
        return failure and (failure[0], f"<Error><Code>{failure[1]}</Code></Error>".encode())


@contextmanager
def bucket_in(directory, delay_s=0):
    bucket = Bucket(delay_s)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            if query := dict(parse_qsl(urlsplit(self.path).query)):
                self.reply((200, bucket.listing(query)))
            else:
                self.reply(bucket.get(self.key, self.headers["Authorization"]))

        def do_PUT(self):
            bucket.objects[self.key] = self.rfile.read(int(self.headers["Content-Length"])), time.time()
            self.reply((200, b""))

        @property
        def key(self):
            return unquote(self.path).removeprefix("/logs/")

        def reply(self, answer):
            time.sleep(bucket.delay_s)
            if not answer:
                self.close_connection = True
                return
            self.send_response(answer[0])
            self.send_header("Content-Length", len(answer[1]))
            self.end_headers()
            self.wfile.write(answer[1])

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

        def handle_error(self, *_):
            """Watchers are killed in the middle of a request."""

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        bucket.aws = aws_settings(directory) | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}
        try:
            yield bucket
        finally:
            server.shutdown()


class Archived(Enforced):
    """Its log is in the bucket alone."""

    def __init__(self, directory, bucket):
        super().__init__(directory)
        self.bucket = bucket
        self.configure()

    def configure(self, **changes):
        super().configure(log={"dir": "elsewhere", "archive": ADDRESS}, **changes)

    def seal(self, file="log.jsonl", *, stored=None, then_s=300):
        """Archive what has been written to this file, and let time pass."""
        lines = (path := self.log / file).read_bytes()
        path.unlink()
        key = self.bucket.add_segment(lines, self.now - 60, stored or self.now)
        self.now += then_s
        return key

    def segments(self, count, effects="B", **options):
        return [self.overrides(effects) and self.seal(**options) for _ in range(count)]
