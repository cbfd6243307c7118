import errno
import os

import pytest

GOOD = {"consult_id": "abc", "grader": "support-team", "truth": "billing"}


async def test_outcomes_are_records_of_their_own(start):
    sidecar = await start()
    keyed = {"key": 7, "decision": "queue", "grader": "support-team", "correct": False}
    assert [(await sidecar.outcome(body)).status for body in (GOOD, [keyed, {**GOOD, "truth": False}], [])] == [202] * 3
    stored = [(o["consult_id"], o["key"], o["truth"], o["correct"]) for o in sidecar.records("outcome")]
    assert stored == [("abc", None, "billing", None), (None, "7", None, False), ("abc", None, False, None)]
    assert await sidecar.metric("outcomes_total") == 3


@pytest.mark.parametrize(
    ("change", "names"),
    [
        ({"grader": None}, "grader"),
        ({"truth": None}, "truth"),
        ({"correct": "yes"}, "correct"),
        ({"consult_id": None, "key": "k"}, "decision"),
        ({"decision": "qeue"}, "qeue"),
        ({"turth": 1}, "turth"),
    ],
)
async def test_array_is_all_or_nothing(change, names, start):
    sidecar = await start()
    response = await sidecar.outcome([GOOD, {**GOOD, **change}])
    assert (response.status // 100, names in response.json["error"]["message"]) == (4, True)
    assert sidecar.records("outcome") == []


async def test_full_disk_fails_no_consult_but_refuses_outcomes(start, monkeypatch):
    sidecar, write = await start(), os.write

    def fills_up(descriptor, data):
        if isinstance(data, bytes):
            return write(descriptor, data[:20])
        raise OSError(errno.ENOSPC, "No space left on device")

    await sidecar.decide()
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", fills_up)
        assert ((await sidecar.decide()).reason, (await sidecar.outcome(GOOD)).status) == ("applied", 503)
    assert (await sidecar.metric("log_failures_total"), await sidecar.metric("log_failing")) == (2, 1)
    await sidecar.decide()
    assert (len(sidecar.records(None)), await sidecar.metric("log_failing")) == (2, 0)
