import pytest

from sidecar.config import schema
from sidecar.config.loader import Loader
from sidecar.core.errors import BadInput
from tests.support.harness import load, write_config


@pytest.mark.parametrize(
    ("written", "megabytes"),
    [({}, 64), ({"max_body_mb": 1}, 64), ({"max_body_mb": 100}, 400), ({"max_buffered_mb": 8}, 8)],
)
def test_buffer_grows_with_the_body_limit_unless_it_is_given(written, megabytes, tmp_path):
    assert load(tmp_path, **written).max_buffered_bytes == megabytes * 2**20


def test_log_has_no_size_limit_unless_it_is_given(tmp_path):
    assert load(tmp_path).log.max_bytes is None


def test_log_limit_may_be_exactly_three_segments(tmp_path):
    assert load(tmp_path, log={"segment_mb": 0.1, "max_mb": 0.3}).log.max_bytes == 0.3 * 2**20


@pytest.mark.parametrize("read", [Loader.load, Loader.load_log])
def test_log_limit_below_three_segments_is_refused(read, tmp_path):
    with pytest.raises(BadInput, match=r"log\.max_mb: must leave room for 3 segments; raise it to 192"):
        read(Loader(write_config(tmp_path, log={"max_mb": 100}), {}))


def test_breaker_goes_by_share_unless_failures_is_given(tmp_path):
    expected = schema.Breaker(failures=None, failure_share=0.5, window=20, cooldown_s=10)
    assert load(tmp_path).oracles["jev"].breaker == expected


@pytest.mark.parametrize(("key", "value"), [("failure_share", 0.5), ("window", 20)])
def test_breaker_with_keys_of_both_rules_is_refused(key, value, tmp_path):
    with pytest.raises(BadInput, match=rf"oracles\.jev\.breaker: give failures or {key}, not both"):
        load(tmp_path, jev={"breaker": {"failures": 3, key: value}})
