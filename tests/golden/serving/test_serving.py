"""What callers, vendors, readers of the log and dashboards saw of the release, they still see.

A later release may add a field, a header or a series, but not remove or change one, and it sends vendors the very same
requests. These tests know the sidecar only as a process, so no change inside it is a reason to edit them.

To record again, after adding a case to `script.py`, run this and check that no released value has changed:

    RECORD_GOLDEN=1 .venv/bin/pytest tests/golden/serving
"""

import os

import pytest

from tests.golden.serving import released, script, stage
from tests.golden.serving.views import views


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return stage.perform(tmp_path_factory.mktemp("golden"))


@pytest.fixture(scope="module")
def now(seen):
    now = views(seen)
    if os.environ.get("RECORD_GOLDEN") == "1":
        for view, cases in now.items():
            released.write(view, cases)
    return now


def assert_kept(now, view, group="", exact=False):
    promised = {name: value for name, value in released.read(view).items() if name.startswith(group)}
    assert promised
    faults = list(released.broken(promised, {name: now[view].get(name) for name in promised}, exact=exact))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("group", ["decide", "drop-in", "outcomes", "rejected", "health"])
def test_replies_keep_their_status_headers_and_fields(now, group):
    assert_kept(now, "replies", group)


def test_vendors_get_exactly_the_released_requests(now):
    assert_kept(now, "requests", exact=True)


def test_log_records_keep_their_fields_fingerprints_and_hashes(now):
    assert_kept(now, "records")


def test_metrics_keep_their_names_types_and_labels(now):
    assert_kept(now, "metrics")


def test_the_same_traffic_gives_the_same_counts(now):
    assert_kept(now, "counts", exact=True)


def test_released_metrics_that_stayed_at_zero_still_do(now):
    families = released.read("metrics")
    assert {name for name in now["counts"] if name.split()[1] in families} <= released.read("counts").keys()


def test_openapi_keeps_its_routes_statuses_and_properties(now):
    assert_kept(now, "openapi")


def test_every_case_has_been_recorded(now):
    assert [case.name for case in script.CASES] == list(released.read("replies"))


def test_the_own_answer_comes_back_byte_for_byte(seen):
    assert script.OWN_BYTES in seen["cases"]["decide: below_threshold"]["reply"]["body"]


def test_no_reply_holds_the_key_or_a_vendors_cookie(seen):
    for case in seen["cases"].values():
        assert script.VARIABLES["KEY"] not in str(case["reply"])
        assert "set-cookie" not in case["reply"]["headers"]


def test_the_log_holds_no_credential_and_no_hidden_input(seen):
    for secret in (*script.VARIABLES.values(), script.CALLER["Authorization"].split()[1], script.PRIVATE):
        assert secret not in seen["log"]
