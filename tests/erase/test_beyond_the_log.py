"""The watcher's index, plans and fixtures; and that no command's result moves."""

import csv
import json
import shutil
import sys

import pytest

from sidecar.store import segments
from tests.support.enforced import Enforced
from tests.support.harness import eventually
from tests.support.person import EMAIL, KEY, TEXTS, figures, files, found_in, traces
from tests.support.shadow import Shadow
from tests.support.shared import ROOT


def gates(cli, *flags):
    return cli("watch", "--once", "--json", *flags).json["gates"]


@pytest.fixture
def enforced(tmp_path):
    enforced = Enforced(tmp_path)
    enforced.overrides("BBBHB")
    enforced.overrides("H", key=KEY, input=TEXTS[0], file="theirs.jsonl")
    enforced.overrides("-", key=KEY, input=TEXTS[1], file="theirs.jsonl")
    enforced.outcome(key=KEY, decision="queue", truth="a", file="theirs.jsonl")
    return enforced


@pytest.mark.parametrize("state", [(), ("--state", "state")])
def test_the_watchers_index_is_purged_and_says_the_same(cli, enforced, tmp_path, state):
    before = gates(cli, *state)
    assert any(".sqlite" in name for name, _ in found_in(files(tmp_path)))

    ran = cli("erase", "--containing", EMAIL, "--json", *state)

    assert (ran.code, len(ran.json["indexes"])) == (0, 1)
    assert not found_in(files(tmp_path))
    assert gates(cli, *state) == before
    assert gates(cli, "--state", "afresh") == before


def test_a_key_that_only_the_index_still_has_is_erased_there(cli, enforced, tmp_path):
    before = gates(cli)
    (enforced.log / "theirs.jsonl").unlink()

    assert cli("erase", "--key", KEY, "--dry-run").code == 1
    assert "Purged the watcher's index" in cli("erase", "--key", KEY).out

    assert cli("erase", "--key", KEY, "--dry-run").code == 0
    assert not found_in(files(tmp_path))
    assert gates(cli)[0]["broken"] == before[0]["broken"]


@pytest.mark.slow
def test_grade_and_review_give_the_same_results(cli, tmp_path):
    def sheet():
        flags = "--decision", "queue", "--grader", "support-team", "--max-harm", "0.5", "--rows", "500"
        assert (ran := cli("review", *flags, "--export", "sheet.csv")).code == 0, ran.err
        with (tmp_path / "sheet.csv").open(encoding="utf-8-sig") as file:
            ids = [row["consult_id"] for row in csv.DictReader(file)]
        (tmp_path / "sheet.csv").unlink()
        return ids

    shadow = Shadow(tmp_path)
    theirs = [shadow.consult("a", "b", 0.99, "a", key=KEY, input=text) for text in TEXTS]
    shadow.traffic(200)
    first, plans = sheet(), files(shadow.log.directory / "plans")
    for id in [*theirs, *first[:3]]:
        shadow.log.outcome(consult_id=id, truth=shadow.truths[id])
    graded, to_label = cli("grade", "--max-harm", "0.5", "--json"), sheet()

    assert cli("erase", "--key", KEY).code == 0

    assert not found_in(files(tmp_path))
    again = cli("grade", "--max-harm", "0.5", "--json")
    assert (again.code, figures(again.json)) == (graded.code, figures(graded.json))
    assert (sheet(), files(shadow.log.directory / "plans")) == (to_label, plans)
    assert to_label


@pytest.mark.slow
def test_a_fixture_is_erased_and_locked_again_with_no_extra(cli, processes, tmp_path):
    example = shutil.copytree(ROOT / "fixtures" / "example", tmp_path / "example")
    before, verdict = (example / "verdicts.jsonl").read_bytes().splitlines(), cli("check", "example").code
    text = json.loads(before[0])["input"]["text"]
    without = "import sys; sys.modules.update(dict.fromkeys(['duckdb', 'numpy', 'scipy', 'jinja2']))"
    command = [sys.executable, "-c", f"{without}; from sidecar.cli import main; main()"]

    assert cli("erase", "example", "--containing", text, "--dry-run").code == 1
    ran = processes.run("erase", "example", "--containing", text, command=command)

    assert ran.code == 0, ran.err
    assert "Erased 1 fixture row, in 1 fixture." in ran.out
    assert "locked again" in ran.out
    assert not found_in(files(example), traces(text))
    assert len(set(before) - set((example / "verdicts.jsonl").read_bytes().splitlines())) == 1
    assert sorted(files(example)) == sorted(files(ROOT / "fixtures" / "example"))
    assert cli("check", "example").code == verdict
    assert cli("erase", "example", "--containing", text, "--dry-run").code == 0


async def test_a_running_sidecar_hands_its_segment_over(start, cli_beside):
    sidecar = await start()
    ids = [(await sidecar.decide(text, key=key)).json["consult_id"] for text, key in ((TEXTS[0], KEY), ("Hi", "k"))]
    await eventually(lambda: len(sidecar.records()) == 2)
    [unsealed] = segments.find(sidecar.log_dir)

    assert (await cli_beside("erase", "--key", KEY)).code == 0

    ids.append((await sidecar.decide()).json["consult_id"])
    await eventually(lambda: [record["id"] for record in sidecar.records()] == ids)
    assert not found_in({path.name: b"".join(segments.lines(path)) for path in segments.find(sidecar.log_dir)})
    assert not segments.handover_path(unsealed).exists()
    assert await sidecar.metric("log_lost_records_total") == 0
