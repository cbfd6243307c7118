"""Which addresses a listener can be reached at."""

import errno
import socket
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web

from sidecar.config.settings import Address
from sidecar.core.errors import BadInput
from sidecar.server.listener import listening


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


needs_ipv6 = pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6")


async def serve(stack: AsyncExitStack, name, host, port=0):
    async def handler(_):
        return web.Response(text=name)

    url = await stack.enter_async_context(listening(handler, Address(host, port)))
    return int(url.rpartition(":")[2])


async def who_answers(host, port):
    async with aiohttp.request("GET", f"http://{Address(host, port)}") as reply:
        return await reply.text()


@needs_ipv6
async def test_the_ipv6_wildcard_serves_both_families(stack):
    port = await serve(stack, "both", "::")
    assert [await who_answers(host, port) for host in ("127.0.0.1", "::1")] == ["both", "both"]


@needs_ipv6
async def test_the_ipv6_wildcard_leaves_an_ipv4_port_to_whoever_has_it(stack, caplog):
    port = await serve(stack, "admin", "127.0.0.1")
    await serve(stack, "callers", "::", port)
    assert [await who_answers(host, port) for host in ("127.0.0.1", "::1")] == ["admin", "callers"]
    assert "serves IPv6 alone" in caplog.text


@needs_ipv6
async def test_the_ipv6_wildcard_is_refused_when_its_own_port_is_taken(stack):
    port = await serve(stack, "first", "::1")
    with pytest.raises(BadInput, match="already in use"):
        await serve(stack, "second", "::", port)


async def test_the_ipv6_wildcard_serves_ipv4_on_a_machine_without_ipv6(stack, monkeypatch):
    create_server = socket.create_server

    def without_ipv6(address, *, family, **options):
        if family == socket.AF_INET6:
            raise OSError(errno.EAFNOSUPPORT, "no IPv6")
        return create_server(address, family=family, **options)

    monkeypatch.setattr(socket, "create_server", without_ipv6)
    port = await serve(stack, "first", "::")
    assert await who_answers("127.0.0.1", port) == "first"
    with pytest.raises(BadInput, match="already in use"):
        await serve(stack, "second", "::", port)
