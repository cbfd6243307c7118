"""Oracles and relays on bare sockets, for faults that a well-behaved HTTP server cannot commit."""

import asyncio
import re
import ssl
from contextlib import suppress

import trustme


def certified(directory):
    """A server's TLS context for localhost. Its key is written to server.pem, and its authority to ca.pem."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost", "127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        directory / "server.pem"
    )
    context.load_cert_chain(directory / "server.pem")
    authority.cert_pem.write_to_path(directory / "ca.pem")
    return context


async def serve_raw(stack, handle, tls=None):
    """Gives the port. Each connection is ended with its handler, and each handler with the stack."""
    handlers = set()

    async def run(reader, writer):
        handlers.add(asyncio.current_task())
        try:
            # uvloop raises RuntimeError on a write to a closed connection.
            with suppress(OSError, EOFError, RuntimeError, asyncio.CancelledError):
                await handle(reader, writer)
        finally:
            handlers.discard(asyncio.current_task())
            writer.close()

    server = await asyncio.start_server(run, "127.0.0.1", 0, ssl=tls, backlog=2048)
    stack.callback(lambda: [handler.cancel() for handler in handlers])
    stack.callback(server.close)
    return server.sockets[0].getsockname()[1]


async def read_request(reader):
    """The next request's body, or a reply's."""
    length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
    return await reader.readexactly(int(length[1]) if length else 0)


def http_reply(status, body=b"", **headers):
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n{lines}\r\n".encode() + body


class Relay:
    """Passes bytes on to a port, and holds each new connection back for `handshake_s` first."""

    def __init__(self, port, handshake_s=0):
        self.port, self.handshake_s, self.connections = port, handshake_s, 0

    async def __call__(self, reader, writer):
        self.connections += 1
        await asyncio.sleep(self.handshake_s)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
        await asyncio.gather(_pipe(reader, far_writer), _pipe(far_reader, writer), return_exceptions=True)


async def _pipe(reader, writer):
    try:
        while data := await reader.read(2**18):
            writer.write(data)
            await writer.drain()
    finally:
        writer.close()
