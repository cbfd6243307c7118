"""Callers on raw sockets, light enough that what they time is the server."""

import selectors
import socket
import time


def request(server, body):
    head = f"POST {server.path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def connect(server, count):
    return [socket.create_connection(("127.0.0.1", server.port), timeout=30) for _ in range(count)]


def at_once(connections, data):
    """Send on every connection, and give each reply with the milliseconds that it took."""
    replies = []
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection, selectors.EVENT_READ, time.perf_counter())
            connection.sendall(data)
        while selector.get_map():
            ready = selector.select(30)
            assert ready, "no reply in 30 s"
            now = time.perf_counter()
            for key, _ in ready:
                replies.append((key.fileobj.recv(65536), (now - key.data) * 1000))
                selector.unregister(key.fileobj)
    return replies


def percentile(values, share):
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]
