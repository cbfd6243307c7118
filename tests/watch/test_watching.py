"""What the watcher counts, and when it withdraws."""

import json
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from sidecar.core.case import Case, draw
from sidecar.core.encodings import zstd
from sidecar.core.errors import BadInput
from sidecar.core.labels import Spelling
from sidecar.store import segments
from sidecar.workflows.watch.control_limits import ControlLimits
from tests.support.shared import ROOT

ENOUGH_HARM = "H" * 14


def test_once_prints_each_gate_in_force_as_json(enforced, cli):
    enforced.overrides("BBHHBHW")
    enforced.consult(reason="below_threshold", score=0.5)
    ran = cli("watch", "--once", "--json")
    wanted = {"decision": "queue", "oracle": "jev", "id": enforced.gate.id, "state": "holding", "applied": 7}
    wanted |= {"fixed": 3, "broken": 3, "pending": 0, "evidence": pytest.approx(16 / 3)}
    assert {name: ran.json["gates"][0][name] for name in wanted} == wanted
    assert ran.code == 0


@pytest.mark.parametrize(
    ("effects", "code", "line"),
    [
        ("", 3, "idle, with no override yet. 14 more broken in a row"),
        ("-BB" + "H" * 13, 0, "holding. In all, 16 applied: 2 fixed, 13 broken, 1 pending. 1 more broken in a row"),
        ("---", 3, "BLIND"),
        ("B" * 30 + ENOUGH_HARM, 1, "WITHDRAWN at .*: it broke 14 and fixed 0 from 2026-01-01 00:01 UTC"),
    ],
)
def test_one_line_and_the_exit_code_say_how_a_gate_is_doing(effects, code, line, enforced, cli):
    enforced.overrides(effects)
    ran = cli("watch", "--once")
    assert re.fullmatch(f"queue .jev, gate {enforced.gate.id}.: {line}.*\n", ran.out)
    assert ran.code == code


def test_withdrawal_names_the_first_override_of_the_harm(enforced):
    enforced.overrides("HBB" * 20 + "BBBB")
    began = datetime.fromtimestamp(enforced.now + 1, UTC)
    enforced.overrides("HHB" * 10)
    harm = enforced.report().withdrawal.harm
    assert (harm.began, harm.broken, harm.fixed) == (began, 18, 8)


def test_gate_with_no_max_harm_is_held_to_a_half(enforced):
    enforced.configure(max_harm=None)
    enforced.overrides("H" * 22)
    assert enforced.report().state == "holding"
    enforced.overrides("H")
    assert enforced.report().state == "withdrawn"


def test_no_withdraw_only_reports(enforced, cli):
    enforced.overrides(ENOUGH_HARM)
    ran = cli("watch", "--once", "--no-withdraw")
    assert (ran.code, "no withdrawal is known to be stored" in ran.out) == (1, True)
    assert not (enforced.log / "withdrawals").exists()


def test_bad_news_that_comes_first_withdraws_nothing(enforced):
    for id in enforced.overrides("-" * 200)[::10]:
        enforced.outcome(consult_id=id, truth="a")
    assert enforced.report().state == "holding"


def test_late_outcomes_count_where_their_consults_stand_even_if_good_ones_followed(enforced):
    harmed = enforced.overrides("-" * 14)
    enforced.now += 3 * 86400
    enforced.overrides("B" * 50)
    assert enforced.report().state == "blind"
    for id in harmed:
        enforced.outcome(consult_id=id, truth="a")
    assert enforced.report().state == "withdrawn"


def test_outcome_that_is_read_before_its_consult_joins_it(enforced):
    enforced.outcome(consult_id="c0000000", truth="a")
    enforced.report()
    enforced.consult()
    assert enforced.report().broken == 1


def test_duplicate_outcomes_and_copied_segments_count_once(enforced):
    for id in enforced.overrides("HHH") * 10:
        enforced.outcome(consult_id=id, truth="a")
    (enforced.log / "copy.jsonl").write_bytes(
        b"".join((enforced.log / "log.jsonl").read_bytes().splitlines(True)[::-1])
    )
    assert (enforced.report().applied, enforced.report().broken) == (3, 3)


def test_correction_changes_the_figures_but_ends_no_withdrawal(enforced):
    ids = enforced.overrides(ENOUGH_HARM)
    enforced.report()
    for id in ids:
        enforced.outcome(consult_id=id, truth="b")
    report = enforced.report()
    assert (report.state, report.fixed, report.evidence) == ("withdrawn", 14, pytest.approx(2 / 3))


@pytest.mark.parametrize("same", [{"key": "T-1"}, {"input": "the same"}])
def test_one_case_counts_once_however_often_it_comes(same, enforced):
    enforced.overrides("H" * 30, **same)
    report = enforced.report()
    assert (report.state, report.broken_overrides, report.broken) == ("blind", 30, 1)


def test_harm_to_keys_that_return_is_seen(enforced):
    for effect in "BH":
        for key in range(14):
            enforced.overrides(effect, key=f"customer-{key}")
        state = enforced.report().state
    assert state == "withdrawn"


@pytest.mark.parametrize("said", [{"correct": False}, {"truth": "unrouted"}])
def test_outcome_that_leaves_the_effect_open_is_taken_at_its_worst(said, enforced):
    enforced.outcome(consult_id=enforced.consult(), **said)
    assert (enforced.report().broken, enforced.report().undetermined) == (1, 1)


def test_labels_are_read_as_the_gate_file_and_the_flags_say(enforced):
    for truth in ("spam", "Bee"):
        enforced.outcome(consult_id=enforced.consult(), truth=truth)
    assert enforced.report().broken == 2
    enforced.configure(outside_labels=["spam"])
    report = enforced.report(spelling=Spelling({"bee": "b"}))
    assert (report.broken, report.neither, report.fixed) == (0, 1, 1)


def test_oracle_cannot_vouch_for_itself(enforced):
    enforced.outcome(consult_id=enforced.overrides("H")[0], truth="b", grader="jev")
    assert enforced.report().broken == 1


def test_only_the_gate_in_force_is_judged(enforced):
    enforced.overrides(ENOUGH_HARM)
    enforced.configure(rows_hash="sha256:1")
    enforced.overrides("B")
    assert (enforced.report().state, enforced.report().applied) == ("holding", 1)


def test_overrides_marked_for_review_have_a_guard_of_their_own(enforced):
    for key in (f"T-{number}" for number in range(400)):
        enforced.overrides("H" if draw("review", "queue", Case(key, None)) < 0.05 else "-", key=key)
    assert enforced.report().state == "holding"
    enforced.configure(queue={"review_share": 0.05})
    assert enforced.report().withdrawal.harm.among == "those marked for review"


def without_gate_ids(path):
    path.write_bytes(re.sub(rb'"gate":\{"id":"\w+",', b'"gate":{', path.read_bytes()))


def test_log_that_names_no_gate_is_matched_by_the_rule(enforced):
    enforced.overrides(ENOUGH_HARM)
    enforced.overrides("B", model="another")
    without_gate_ids(enforced.log / "log.jsonl")
    assert (enforced.report().state, enforced.report().applied) == ("withdrawn", 14)
    enforced.configure(rows_hash="sha256:a new gate with the same threshold")
    assert (enforced.report().state, enforced.report().applied) == ("idle", 0)


def test_released_log_and_gate_can_be_watched(cli, tmp_path):
    shutil.copytree(ROOT / "fixtures" / "v1", tmp_path / "v1")
    # Version 1 wrote this log, under that gate.
    shutil.copy(Path(__file__).with_name("released.jsonl"), tmp_path / "v1" / "log")
    ran = cli("watch", "v1/log", "--config", "v1/fixture/sidecar.toml", "--once", "--json")
    assert (ran.code, ran.json["errors"], ran.json["torn_lines"]) == (0, [], 0)
    assert [ran.json["gates"][0][name] for name in ("applied", "fixed", "broken", "pending")] == [3, 1, 1, 1]


def test_line_of_a_later_format_is_a_lasting_error_and_hides_no_other(enforced):
    enforced.append(b'{"v":2,"type":"consult","id":"a","ts":"2027-01-01T00:00:00Z"}\n{torn\n', "a.jsonl")
    enforced.overrides(ENOUGH_HARM)
    *_, done = (enforced.watcher().run_pass() for _ in range(2))
    assert (done.gates[0].state, done.torn_lines) == ("withdrawn", 1)
    assert "needs a newer" in done.errors[0]


def test_damaged_segment_is_counted(enforced):
    enforced.overrides("H" * 5)
    (enforced.log / "cut.jsonl.zst").write_bytes(zstd.compress((enforced.log / "log.jsonl").read_bytes())[:-9])
    assert enforced.watcher().run_pass().torn_lines == 1


def test_log_behind_a_link_is_named_and_the_withdrawal_is_not_taken_as_stored(enforced, tmp_path):
    enforced.overrides(ENOUGH_HARM)
    (enforced.log / "replica").symlink_to(shutil.copytree(enforced.log, tmp_path / "elsewhere"))
    done = enforced.watcher().run_pass()
    assert ("replica is a link" in done.errors[0], done.gates[0].is_stored) == (True, False)


def test_overrides_that_nobody_guards_are_named(enforced):
    enforced.overrides(ENOUGH_HARM)
    enforced.report()
    enforced.now += 100
    enforced.overrides("--")
    assert "STILL APPLIED it 2 times" in str(enforced.report())
    enforced.configure(threshold=0.91)
    assert "The last 16 overrides were by another gate" in str(enforced.report())


def test_alarm_that_was_never_stored_follows_the_figures(enforced):
    ids, watcher = enforced.overrides(ENOUGH_HARM), enforced.watcher(withdraws=False)
    assert watcher.run_pass().gates[0].state == "withdrawn"
    enforced.outcome(consult_id=ids[5], truth="b")
    assert watcher.run_pass().gates[0].state == "holding"


def test_reinstatement_from_a_clock_that_is_ahead_is_an_error(enforced):
    enforced.overrides(ENOUGH_HARM)
    enforced.report()
    enforced.now += 3600
    enforced.watcher().reinstate("queue", "mended")
    enforced.now -= 3600
    assert "is not guarded until" in enforced.watcher().run_pass().errors[0]


def test_withdrawal_of_a_later_release_is_not_written_over(enforced):
    enforced.overrides(ENOUGH_HARM)
    enforced.report()
    enforced.stored()[0].write_text('{"v": 2}')
    assert enforced.watcher().run_pass().gates[0].is_stored
    assert enforced.stored()[0].read_text() == '{"v": 2}'


def test_torn_line_is_counted_and_one_still_being_written_is_waited_for(enforced):
    enforced.overrides("H")
    enforced.append(b'{"v":1,"type":"outc\n\xff\xfe\n')
    enforced.overrides("H")
    whole = (path := enforced.log / "log.jsonl").read_bytes()
    path.write_bytes(whole[:-20])
    assert enforced.report().broken == 1
    path.write_bytes(whole)
    assert (enforced.report().broken, enforced.watcher().run_pass().torn_lines) == (2, 2)


def test_pass_reads_only_what_is_new(enforced, monkeypatch):
    enforced.overrides("B" * 50)
    enforced.report()
    enforced.overrides("H")
    read, blocks = [], segments.blocks
    monkeypatch.setattr(segments, "blocks", lambda file: (read.append(block) or block for block in blocks(file)))
    assert enforced.report().applied == 51
    assert b"".join(read).count(b"\n") == 2


def test_pass_that_dies_half_way_loses_nothing(enforced, monkeypatch):
    enforced.overrides("BH")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("sidecar.workflows.watch.watcher.tally", lambda *_, **__: 1 / 0)
        enforced.report()
    assert enforced.report().applied == 2


def test_damaged_index_is_built_again(enforced):
    enforced.overrides("BH")
    before = enforced.report()
    next((enforced.log / "watch").iterdir()).write_bytes(b"not a database" * 100)
    assert enforced.report() == before


def test_figures_outlive_the_segments_that_keep_days_deletes(enforced):
    enforced.overrides("H" * 13)
    enforced.report()
    (enforced.log / "log.jsonl").unlink()
    enforced.now += 40 * 86400
    enforced.report()
    enforced.overrides("H")
    assert enforced.report().state == "withdrawn"


def test_source_that_cannot_be_read_is_an_error_but_holds_up_no_withdrawal(enforced, cli):
    assert cli("watch", "consults", "gone", "--once").code == 2
    enforced.overrides(ENOUGH_HARM)
    ran = cli("watch", "consults", "gone", "--once")
    assert (ran.code, "gone: no such file" in ran.err, len(enforced.stored())) == (1, True, 1)


def test_harmed_lists_the_broken_overrides(enforced, cli):
    ids = enforced.overrides("BH-W")
    (row,) = cli("watch", "--harmed", "queue", "--json").json["harmed"]
    assert (row["consult_id"], row["own_answer"], row["oracle_answer"]) == (ids[1], "a", "b")
    assert ids[1] in cli("watch", "--harmed", "queue").out


def test_control_limits_vector():
    assert ControlLimits.around(48, 500) == pytest.approx((0.0336, 0.2708, 1042), abs=1e-4)


@pytest.mark.parametrize(("one_in", "is_out"), [((2, 2, 2), True), ((50, 50, 50), True), ((10, 2, 2), False)])
def test_rate_is_out_of_control_limits_after_three_blocks_in_a_row(one_in, is_out, enforced):
    for every in one_in:
        for number in range(1042):
            enforced.consult(reason="below_threshold" if number % every else "applied")
    assert enforced.report().out_of_band is is_out


def test_reinstating_restarts_the_guard_and_it_can_fire_again(enforced):
    enforced.overrides(ENOUGH_HARM)
    enforced.report()
    enforced.watcher().reinstate("queue", "the outcomes were wrong")
    enforced.overrides("H" * 13)
    assert (enforced.report().state, enforced.report().broken) == ("holding", 13)
    enforced.overrides("H")
    assert (enforced.report().state, len(enforced.stored())) == ("withdrawn", 2)
    assert json.loads(enforced.stored("reinstated")[0].read_text())["reason"] == "the outcomes were wrong"


def test_only_a_withdrawn_gate_is_reinstated_and_only_with_a_reason(enforced, cli):
    with pytest.raises(BadInput, match="no gate of decision queue is withdrawn"):
        enforced.watcher().reinstate("queue", "why not")
    assert "--reason" in cli("watch", "--reinstate", "queue").err


def test_withdrawal_that_cannot_be_read_holds_and_such_a_reinstatement_does_not(enforced):
    ids = enforced.overrides(ENOUGH_HARM)
    enforced.report()
    for id in ids:
        enforced.outcome(consult_id=id, truth="b")
    enforced.watcher().reinstate("queue", "corrected")
    for path in (*enforced.stored(), *enforced.stored("reinstated")):
        path.write_text("{")
    done = enforced.watcher().run_pass()
    assert (done.gates[0].state, ".json" in done.errors[0]) == ("withdrawn", True)


def test_deleted_withdrawal_is_stored_again(enforced):
    enforced.overrides(ENOUGH_HARM)
    (watcher := enforced.watcher()).run_pass()
    for again in (watcher, enforced.watcher()):
        shutil.rmtree(enforced.log / "withdrawals")
        again.run_pass()
        assert len(enforced.stored()) == 1


def test_withdrawal_that_cannot_be_stored_says_so(enforced):
    enforced.overrides(ENOUGH_HARM)
    (enforced.log / "withdrawals").write_text("in the way")
    done = enforced.watcher().run_pass()
    assert (done.gates[0].is_stored, "withdrawals" in done.errors[0]) == (False, True)
