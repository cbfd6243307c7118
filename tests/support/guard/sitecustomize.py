"""Keeps a test's Python processes on loopback. Children load it through PYTHONPATH, and conftest.py imports it.

uvloop looks up names and connects in C, where no audit event is raised, so aiohttp's look-up is guarded as well.
"""

import ipaddress
import sys

_HOST_OF = {
    "socket.connect": lambda arguments: arguments[1][0] if isinstance(arguments[1], tuple) else None,
    "socket.sendto": lambda arguments: arguments[1][0] if isinstance(arguments[1], tuple) else None,
    "socket.getaddrinfo": lambda arguments: arguments[0],
    "socket.gethostbyname": lambda arguments: arguments[0],
}


def check(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        # The wildcard address is looked up in order to listen on it.
        local = host in (None, "localhost", "0.0.0.0") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = False
    if not local:
        raise PermissionError(f"tests may not reach beyond loopback, and {host} is beyond it")


def _audit(event, arguments):
    if event in _HOST_OF:
        check(_HOST_OF[event](arguments))
    elif event == "import" and arguments[0] == "uvloop" and "aiohttp" in sys.modules:
        _guard_aiohttp(sys.modules["aiohttp"].TCPConnector)


def _guard_aiohttp(connector):
    resolve = connector._resolve_host

    async def guarded(self, host, *arguments, **options):
        check(host)
        return await resolve(self, host, *arguments, **options)

    connector._resolve_host = guarded


sys.addaudithook(_audit)
