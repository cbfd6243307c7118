"""However the log is cut into files and passes, the watcher counts what grading counts."""

import random
from collections import Counter

import numpy as np
import pytest

from sidecar.core.effect import Effect
from sidecar.evaluation.evidence.sources import Query, open_source
from sidecar.evaluation.grading.counting import Grading, count_effects
from sidecar.evaluation.grading.max_harm import cusum_of
from sidecar.evaluation.grading.rule import Rule


def write_records(enforced, draw):
    ids = []
    for _ in range(250):
        key, said = (
            f"k{draw.randrange(25)}",
            draw.choice([{"truth": draw.choice(["a", "b", " B", "c", "NA"])}] * 2 + [{}]),
        )
        said = said or {"correct": draw.random() < 0.5}
        enforced.now += draw.choice([0, 0, 600])
        if (kind := draw.random()) < 0.5 or not ids:
            about = {"key": draw.choice([key, key, None]), "input": f"text {draw.randrange(150)}"}
            other = draw.choice([{}] * 4 + [{"reason": "below_threshold"}, {"decision": "another", "reason": "shadow"}])
            ids.append(enforced.consult(draw.choice(["a", "a", "c", None, "B"]), **about, **other))
        elif kind < 0.75:
            enforced.outcome(consult_id=draw.choice(ids), **said, **draw.choice([{}] * 5 + [{"question": "other"}]))
        else:
            enforced.outcome(
                key=key, **said, **draw.choice([{"decision": "queue"}, {"oracle": "jev"}, {"decision": "another"}])
            )


def as_graded(log):
    with open_source([str(log)], Query(decision="queue")) as source:
        (group,) = source.groups
    applied = np.flatnonzero(group.applied)
    effects = Grading(group, Rule()).effects[cases := group.newest_of_each_case(applied)]
    fixed, broken, _, pending = count_effects(effects)
    undetermined = sum(
        n for effect, n in Counter(group.answers.effect[cases].tolist()).items() if effect > Effect.BOTH_WRONG
    )
    return (
        len(applied),
        fixed,
        broken,
        pending,
        undetermined,
        pytest.approx(np.exp(cusum_of(effects, 0.5).level)),
    )


def figures(report):
    return report.applied, report.fixed, report.broken, report.pending, report.undetermined, report.evidence


@pytest.mark.parametrize("seed", range(12))
def test_records_in_any_order_and_any_number_of_passes_give_the_figures_of_grading(seed, enforced, tmp_path):
    enforced.configure(max_harm=0.5)
    write_records(enforced, draw := random.Random(seed))
    lines = (path := enforced.log / "log.jsonl").read_bytes().splitlines(keepends=True)
    wanted = as_graded(path)
    assert figures(enforced.report(withdraws=False, state=tmp_path / "at once")) == wanted

    path.unlink()
    lines += draw.sample(lines, 30)
    draw.shuffle(lines)
    for start in range(0, len(lines), 20):
        enforced.append(b"".join(lines[start : start + 20]), f"{draw.randrange(3)}.jsonl")
        report = enforced.report(withdraws=False)
    assert figures(report) == wanted
