"""Gates that nothing would judge, gate files of version 4, and prices."""

import pytest

from sidecar.core.errors import BadInput
from tests.support.gate_files import ACTS_ALONE, agrees_with, write_gate
from tests.support.harness import DEAD_URL, load

DEAR = {"dear": {"url": DEAD_URL, "pin": "dear-1"}}
CASCADE = {"oracles": ["jev", "dear"], "escalate": "unsure"}
MIRROR = {"mirror": {"oracle": "dear", "share": 0.02}}


def load_with(directory, gate, jev=None, **queue):
    gates = {"jev": write_gate(directory / "gate.json", **gate)}
    return load(directory, jev=jev, oracles=DEAR, queue={"gates": gates, **queue})


@pytest.mark.parametrize(
    ("gate", "jev", "queue", "said"),
    [
        (ACTS_ALONE, {}, {}, "nothing would judge its answers; set enforce_share under 1"),
        (agrees_with("dear"), {}, CASCADE, "nothing would judge its answers; give oracles.jev mirror"),
        (agrees_with("dear"), {"mirror": {"oracle": "dear", "share": 0}}, CASCADE, "nothing would judge"),
        (agrees_with("dear"), MIRROR, {"oracles": ["jev", "dear"]}, 'needs escalate = "unsure"'),
        (agrees_with("dear"), MIRROR, {"escalate": "unsure"}, "dear right after jev"),
    ],
)
def test_gate_that_nothing_would_judge_is_refused_only_when_enforcing(gate, jev, queue, said, tmp_path):
    with pytest.raises(BadInput, match=rf"decisions\.queue\.gates\.jev: .*{said}"):
        load_with(tmp_path, gate, jev, **queue)
    assert load_with(tmp_path, gate, jev, **queue, mode="shadow").decisions["queue"].question().gates


@pytest.mark.parametrize("sample", [{"enforce_share": 0.9}, {"review_share": 0.1}])
def test_either_sample_will_do_for_a_gate_that_acts_alone(sample, tmp_path):
    terms = load_with(tmp_path, ACTS_ALONE, **sample).decisions["queue"].question().gates["jev"].terms
    assert (terms.acts_alone, terms.max_harm) == (True, 0.05)


@pytest.mark.parametrize(
    ("gate", "said"),
    [
        (ACTS_ALONE | {"v": 3}, "max_error needs format version 4"),
        (ACTS_ALONE | {"max_harm": 0.1}, "only one of"),
        ({"v": 4, "max_harm": None, "max_disagreement": 0.02}, "go together"),
    ],
)
def test_gate_file_with_unclear_terms_is_refused(gate, said, tmp_path):
    with pytest.raises(BadInput, match=said):
        load_with(tmp_path, gate, mode="shadow")


@pytest.mark.parametrize("price", [{"call": -1}, {"call": float("nan")}, {"per_call": 1}, {"call": "$0.01"}])
def test_bad_price_is_refused(price, tmp_path):
    with pytest.raises(BadInput, match=r"oracles\.jev\.price"):
        load(tmp_path, jev={"price": price})
