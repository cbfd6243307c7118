"""The events are raised by hand, so that nothing is sent even if the guard were broken."""

import sys

import pytest


@pytest.mark.parametrize(
    "event", [("socket.connect", None, ("192.0.2.1", 443)), ("socket.getaddrinfo", "oracle.invalid", 443, 0, 0, 0)]
)
def test_tests_and_their_children_cannot_reach_beyond_loopback(event, processes):
    with pytest.raises(PermissionError, match="beyond loopback"):
        sys.audit(*event)
    assert "beyond loopback" in processes.run("-c", f"import sys; sys.audit(*{event})", command=[sys.executable]).err
