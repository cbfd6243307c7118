import asyncio
import base64
import hashlib
import ssl

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from sidecar.store.object_store import open_store

CONTENT = b"a sealed segment"


@pytest.fixture
async def upload(stack, tmp_path, monkeypatch):
    """Headers and body of an upload to a store that knows no newer checksum. boto3 sends trailers only over TLS."""
    stored = []

    async def store(request):
        if "Expect" in request.headers:
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await request.read()
        if any(name.lower().startswith(("x-amz-trailer", "x-amz-checksum", "x-amz-sdk-")) for name in request.headers):
            return web.Response(status=400, text="<Error><Code>InvalidArgument</Code></Error>")
        stored.append((request.headers, body))
        return web.Response()

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = RawTestServer(store)
    await server.start_server(ssl=context)
    stack.push_async_callback(server.close)
    for name, value in {
        "AWS_ENDPOINT_URL": f"https://127.0.0.1:{server.port}",
        "AWS_CA_BUNDLE": tmp_path / "ca.pem",
        "AWS_ACCESS_KEY_ID": "test-key",
        "AWS_SECRET_ACCESS_KEY": "test-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": tmp_path / "none",
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "none",
    }.items():
        monkeypatch.setenv(name, str(value))
    (segment := tmp_path / "20270301T000000-a.jsonl.zst").write_bytes(CONTENT)
    with segment.open("rb") as file:
        await asyncio.to_thread(open_store("s3://logs/app").write, segment.name, file)
    return stored[0]


async def test_store_that_rejects_trailing_checksums_gets_the_segment(upload):
    _, body = upload
    assert body == CONTENT


async def test_store_can_still_tell_a_damaged_upload(upload):
    headers, _ = upload
    assert base64.b64decode(headers["Content-MD5"]) == hashlib.md5(CONTENT).digest()
