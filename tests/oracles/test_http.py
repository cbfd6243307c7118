import asyncio
import ssl

import pytest
import trustme

from tests.support.oracle import FakeOracle


@pytest.fixture
async def tls_oracle(stack, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    oracle = await stack.enter_async_context(FakeOracle(context))
    oracle.url = f"https://localhost:{oracle.port}"
    return oracle


async def serve_raw(stack, handle):
    server = await asyncio.start_server(handle, "127.0.0.1", 0)
    stack.callback(server.close)
    return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_private_ca_is_trusted_only_when_configured(start, tls_oracle):
    sidecar = await start(jev={"url": tls_oracle.url})
    assert ((await sidecar.decide()).reason, tls_oracle.seen) == ("unreachable", [])
    assert "certificate" in sidecar.records()[0]["legs"][0]["detail"]
    assert (await (await start(jev={"url": tls_oracle.url, "ca_file": "ca.pem"})).decide()).reason == "applied"


@pytest.mark.parametrize(("no_proxy", "tunnels"), [("", 1), ("localhost", 0)])
async def test_https_proxy_is_used_unless_no_proxy_says_otherwise(no_proxy, tunnels, start, stack, tls_oracle):
    asked = []

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", tls_oracle.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer), return_exceptions=True)

    env = {"HTTPS_PROXY": f"http://user:word@{await serve_raw(stack, tunnel)}", "NO_PROXY": no_proxy}
    sidecar = await start(jev={"url": tls_oracle.url, "ca_file": "ca.pem"}, env=env)
    assert ((await sidecar.decide()).reason, len(asked)) == ("applied", tunnels)
    assert all(
        head.startswith(b"CONNECT localhost:") and b"dXNlcjp3b3Jk" in head and b"sk-" not in head for head in asked
    )


@pytest.mark.parametrize(
    "reply",
    [
        b"SSH-2.0-OpenSSH\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{}",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
        b"HTTP/1.1 500 \xff\r\nx-amzn-errortype: \xff\xfe\r\nContent-Length: 0\r\n\r\n",
        b"HTTP/1.1 101 Switching\r\nUpgrade: x\r\nConnection: upgrade\r\n\r\n",
    ],
)
async def test_broken_http_is_the_oracles_fault_and_not_ours(reply, start, stack):
    async def handle(reader, writer):
        await reader.read(65536)
        writer.write(reply)
        writer.close()

    sidecar = await start(jev={"url": f"http://{await serve_raw(stack, handle)}"})
    assert (await sidecar.proxy()).reason == sidecar.records()[0]["reason"] == "upstream_error"
    assert await sidecar.metric("last_internal_error_timestamp_seconds") == 0
