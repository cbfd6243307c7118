"""`grade --agree-with`: a cheap oracle's gate, earned on a dear one's answers."""

import json
import time
from datetime import UTC, datetime

import numpy as np
import pytest

from sidecar.config.files import read_gate_file
from sidecar.core.consult import Usage
from sidecar.core.encodings import pretty
from sidecar.core.gate import Reference
from sidecar.core.withdrawal import Entry, GateName, Withdrawal
from sidecar.evaluation.grading.agreement import most_disagreements
from tests.support.cascade import says
from tests.support.gate_files import agrees_with, write_gate
from tests.support.harness import DEAD_URL, GATE, write_config
from tests.support.logs import NEW_YEAR_2026
from tests.support.pairs import AGREE, PairLog, every_twentieth, prices, write_pairs
from tests.support.shared import data_file

AGREED = [("a", 0.9, "a"), ("b", 0.8, "b")]
WRONG = ("a", 0.9, "b")
#: Half of the cases are easy. On the other half the cheap oracle is unsure, and wrong.
MIXED = [("a", 0.9, "a"), ("b", 0.4, "a")]
SAMPLED = {"id": "g", "agree_with": "dear", "sampled": True}


@pytest.fixture
def on_file(cli, tmp_path):
    def grade(rows, *flags, ratio=0.1, more=()):
        return cli("grade", *write_pairs(tmp_path / "rows.csv", rows, more), *AGREE, *prices(ratio), "--json", *flags)

    return grade


@pytest.fixture
def log(tmp_path):
    return PairLog(tmp_path / "consults")


@pytest.fixture
def on_log(cli, log):
    return lambda *flags: cli("grade", log.directory, *AGREE, *prices(0.1), "--json", *flags)


def rule(group):
    return group["best"]["operator"], group["best"]["threshold"]


def test_how_many_cases_may_disagree():
    assert [most_disagreements(n, 0.02, 20) for n in (223, 224, 1000, 10_000)] == [None, 0, 8, 157]


@pytest.mark.parametrize(
    ("ratio", "verdict", "code"), [(0, "ship", 0), (0.2, "not_enough_rows", 3), (0.8, "does_not_help", 1)]
)
def test_price_decides_whether_one_threshold_ships(ratio, verdict, code, on_file, tmp_path):
    ran = on_file(every_twentieth(), "--write-gate", "gate.json", ratio=ratio)
    assert (ran.code, ran.group["verdict"], rule(ran.group)) == (code, verdict, (">", 0.84))
    assert ran.group["best"]["saving"] == pytest.approx(0.16 * 0.98 - ratio)
    assert (tmp_path / "gate.json").exists() == bool(ran.group["gate"]) == (verdict == "ship")


def test_too_few_cases_says_how_many_it_takes(on_file):
    group = on_file((AGREED * 112)[:223]).group
    assert (group["verdict"], group["more_rows"]) == ("not_enough_rows", 1)
    assert rule(on_file(AGREED * 112).group) == (">=", 0)


def test_cheap_oracle_that_is_nearly_as_dear_does_not_help_though_it_always_agrees(on_file):
    group = on_file(AGREED * 112, ratio=0.95).group
    assert (group["verdict"], "no gate could save 10%" in group["headline"]) == ("does_not_help", True)


def test_no_is_not_said_where_the_threshold_that_pays_is_too_low_only_by_chance(on_file):
    """It would pay at 20.4%, and 18.5% of these rows are easy."""
    assert on_file([AGREED[0]] * 185 + [("a", i / 2000, "b") for i in range(815)]).group["verdict"] == "not_enough_rows"


class TestRightResults:
    def grade(self, cli, name, cheap, dear):
        columns = ("oracle_answer=cheap_answer", "confidence=cheap_score", "reference_answer=dear_answer")
        flags = [word for column in columns for word in ("--map", column)]
        priced = "--price", f"cheap={cheap}", "--price", f"dear={dear}"
        return cli("grade", data_file(name), *AGREE, *flags, *priced, "--model", "2020")

    def test_amazon_answers_for_google(self, cli):
        ran = self.grade(cli, "yelp_amazon_google.csv", 0.000075, 0.00025)
        assert ran.code == 0
        for said in (
            "> 0.967342",
            "answers 62.0%",
            "157 of 10,000",
            "saves 30.7%: 0.173 for 1,000 cases, against 0.250",
        ):
            assert said in ran.out
        assert "agreement, not accuracy" in ran.out

    def test_faceplusplus_does_not_answer_for_microsoft(self, cli):
        ran = self.grade(cli, "rafdb_facepp_microsoft.csv", 0.0005, 0.001)
        assert (ran.code, "Do not cascade" in ran.out, "costs 31.6% more" in ran.out) == (1, True, True)


class TestFalseShips:
    def test_tie_is_left_out_whole(self, on_file):
        group = on_file([("a", 1, "a")] * 500 + [("a", 0.7, "a")] * 491 + [("a", 0.7, "b")] * 9).group
        assert (rule(group), group["gate"]["fires"], group["gate"]["disagreements"]) == ((">", 0.7), 500, 0)

    @pytest.mark.parametrize("score", [0.7, 0.8])
    def test_written_gate_does_not_fire_on_a_tie_that_float_noise_split(self, score, on_file, tmp_path):
        noisy = float(np.float32(score))
        rows = [("a", 1, "a")] * 500 + [("a", noisy, "a")] * 491 + [("a", min(score, noisy), "b")] * 9
        on_file(rows, "--write-gate", "gate.json")
        gate = read_gate_file(tmp_path / "gate.json").gate
        assert [gate.is_cleared_by(each) for each in (score, noisy, 1)] == [False, False, True]

    def test_cheap_failure_agrees_and_dear_failure_does_not(self, log, on_log):
        log.shadow(AGREED * 111 + [(None, None, "a"), (None, None, None)])
        assert on_log().group["gate"]["fires"] == 222
        log.shadow([("a", 0.85, None)])
        assert rule(on_log().group) == (">", 0.85)

    def test_dear_answer_that_a_file_lacks_is_a_disagreement(self, on_file):
        assert rule(on_file(AGREED * 112 + [("a", 0.85, "")]).group) == (">", 0.85)

    def test_outage_of_the_cheap_oracle_makes_no_room_for_disagreement(self, on_file):
        rows = [("", "", "a")] * 3000 + AGREED * 480 + [WRONG] * 40
        group = on_file(rows, ratio=0).group
        assert (group["allowed"] > 40, group["verdict"], rule(group)) == (True, "not_enough_rows", (">", 0.9))

    def test_repeats_are_one_case(self, on_file):
        group = on_file([(*AGREED[0], i % 100) for i in range(1000)], more=["key"]).group
        assert (group["verdict"], group["counts"]["cases"]) == ("not_enough_rows", 100)

    def test_repeats_hide_no_harm(self, on_file):
        rows = [(*AGREED[0], i) for i in range(1000)] + [(*WRONG, 0)] * 30
        group = on_file(rows, more=["key"]).group
        assert (group["verdict"], "Repeats" in group["headline"]) == ("not_enough_rows", True)

    @pytest.mark.parametrize(("is_recent", "verdict"), [(True, "does_not_help"), (False, "ship")])
    def test_recent_drift_stops_it(self, is_recent, verdict, on_file):
        rows = (AGREED * 1000 + [WRONG] * 12)[:: 1 if is_recent else -1]
        dated = [(*row, NEW_YEAR_2026 + place) for place, row in enumerate(rows)]
        assert on_file(dated[::-1], more=["ts"]).group["verdict"] == verdict

    def test_only_consults_after_a_withdrawal_count_and_the_bar_doubles(self, log, on_log):
        log.shadow(AGREED * 150)
        path = log.directory / "withdrawals" / Entry(GateName("queue", "cheap", "0" * 16), 1, "withdrawn").path
        path.parent.mkdir(parents=True)
        path.write_bytes(pretty(Withdrawal(ts=datetime.fromtimestamp(NEW_YEAR_2026 + 300.5, UTC), harm=None)))
        assert on_log().group["verdict"] == "cannot_grade"
        log.shadow(AGREED * 112)
        group = on_log().group
        assert (group["verdict"], group["bar"]) == ("not_enough_rows", 40)
        log.shadow(AGREED * 30)
        assert (on_log().group["verdict"], on_log("--with-withdrawn").group["verdict"]) == ("ship", "cannot_grade")

    @pytest.mark.parametrize("oracle", ["cheap", "dear"])
    def test_models_are_never_pooled(self, oracle, log, on_log):
        log.shadow(AGREED * 112)
        log.shadow(AGREED * 50, models={oracle: "newer"})
        assert [group["verdict"] for group in on_log().json["groups"]] == ["ship", "not_enough_rows"]
        assert "needs exactly one group" in on_log("--write-gate", "gate.json").err
        role = "model" if oracle == "cheap" else "reference_model"
        assert on_log("--where", f"{role}=newer").group["counts"]["cases"] == 100


class TestWhichConsultsCount:
    """Those on which a gate kept the cheap answer all agree, so on their own they would ship `>= 0`."""

    def enforce(self, log, gate, *, mirrors):
        ids = []
        for cheap, score, dear in MIXED * 250:
            is_kept = score > 0.5
            legs = [("cheap", cheap, score), *[("dear", dear)] * (not is_kept)]
            ids.append(log.consult(legs, gate=gate, mirror=("dear", dear) if mirrors and is_kept else None))
        return ids

    @pytest.mark.parametrize("mirrors", [False, True])
    def test_none_under_a_gate_that_does_not_say_which_were_drawn(self, mirrors, log, on_log):
        self.enforce(log, {"id": "by hand"}, mirrors=mirrors)
        assert ((ran := on_log()).code, ran.group["verdict"]) == (3, "censored")

    def test_those_drawn_for_the_mirror_whether_or_not_they_escalated(self, log, on_log):
        self.enforce(log, SAMPLED, mirrors=True)
        self.enforce(log, SAMPLED | {"sampled": False}, mirrors=False)
        group = on_log().group
        assert (group["counts"]["cases"], rule(group), group["gate"]["coverage"]) == (500, (">", 0.4), 0.5)

    def test_all_while_the_gate_is_out_of_force(self, log, on_log):
        gate = SAMPLED | {"sampled": False, "misfit": "the gate was withdrawn"}
        for cheap, score, dear in MIXED * 250:
            log.consult([("cheap", cheap, score), ("dear", dear)], gate=gate)
        assert ((group := on_log().group)["counts"]["cases"], rule(group)) == (500, (">", 0.4))

    def test_drawn_case_whose_mirror_is_missing_is_a_disagreement(self, log, on_log):
        self.enforce(log, SAMPLED, mirrors=False)
        assert ((group := on_log().group)["counts"]["dear_failed"], rule(group)) == (250, (">", 0.9))

    @pytest.mark.parametrize("first", ["cheap", "dear"])
    def test_a_mirror_of_an_oracle_that_never_escalates(self, first, log, on_log):
        for cheap, score, dear in MIXED * 150:
            leg, mirror = [("cheap", cheap, score), ("dear", dear)][:: 1 if first == "cheap" else -1]
            log.consult([leg], mirror=mirror)
        assert ((group := on_log().group)["counts"]["cases"], rule(group)) == (300, (">", 0.4))

    def test_backfill_of_all_consults(self, log, on_log):
        for id in self.enforce(log, {"id": "by hand"}, mirrors=False)[::2]:
            log.backfill(id, "dear", "a")
        assert ((group := on_log().group)["counts"]["cases"], rule(group)) == (500, (">", 0.4))

    def test_no_backfill_of_chosen_consults(self, log, on_log):
        for id in [log.consult([("cheap", *row[:2])], "shadow") for row in MIXED * 250][::2]:
            log.backfill(id, "dear", "a")
        group = on_log().group
        assert (group["verdict"], group["counts"]["cases"]) == ("not_enough_rows", 1)
        assert "249 backfilled consults were left out" in group["warnings"][0]

    def test_successors_backfill_of_the_drawn_cases(self, log, on_log):
        unsampled = self.enforce(log, SAMPLED | {"sampled": False}, mirrors=False)
        for id in unsampled + self.enforce(log, SAMPLED, mirrors=True):
            log.backfill(id, "cheap", "a", models={"cheap": "cheap-2"})
        # Of the cases that were not drawn, one comes before the first gap.
        assert on_log("--model", "cheap-2").group["counts"]["cases"] == 501

    def test_backfills_of_a_file_with_a_retried_failure_once(self, log, on_log):
        log.backfill("row-0", "dear", None)
        for number in range(224):
            log.backfill(f"row-{number}", "cheap", "a")
            log.backfill(f"row-{number}", "dear", "a")
        assert on_log().group["counts"] == {"rows": 224, "cases": 224, "cheap_failed": 0, "dear_failed": 0, "late": 0}


class TestSeveralQuestions:
    def ask(self, log, other, dear_legs):
        for row in other * 120:
            log.questions({"queue": AGREED[0], "other": row}, dear_legs)

    def test_each_pays_for_itself_where_it_has_its_own_call(self, log, on_log):
        self.ask(log, [WRONG] * 2, "each")
        found = {group["question"]: group["verdict"] for group in on_log().json["groups"]}
        assert found == {"queue": "ship", "other": "does_not_help"}

    def test_none_pays_where_another_needs_the_call_anyway(self, log, on_log):
        self.ask(log, [WRONG] * 2, "one")
        group = on_log("--question", "queue").group
        assert (group["verdict"], group["best"]["saving"]) == ("does_not_help", pytest.approx(-0.1))

    def test_shared_call_is_saved_only_where_all_clear_their_gates(self, log, on_log, tmp_path):
        self.ask(log, MIXED, "one")
        ran = on_log("--question", "queue", "--write-gate", "gate.json")
        assert (ran.group["gate"]["coverage"], ran.group["gate"]["saving"]) == (1, pytest.approx(0.5 * 0.98 - 0.1))
        assert 'gates.cheap.queue = "gate.json"' in ran.err


class TestPrices:
    def configure(self, tmp_path, cheap, dear, **more):
        oracles = {"cheap": {"url": DEAD_URL, "price": cheap, **more}, "dear": {"url": DEAD_URL, "price": dear}}
        write_config(tmp_path, oracles=oracles, queue={"oracles": ["cheap", "dear"], "mode": "shadow", "gates": None})

    def test_none_is_asked_for(self, cli, log):
        log.shadow(AGREED * 112)
        ran = cli("grade", log.directory, *AGREE, "--price", "cheap=0")
        assert (ran.code, "--price dear=AMOUNT" in ran.err) == (2, True)

    def test_tokens_of_the_cases_that_escalate_and_the_configured_mirror(self, cli, log, tmp_path):
        for row, tokens in zip(MIXED * 150, [1000, 3000] * 150, strict=True):
            log.shadow([row], usages={"dear": Usage(tokens + 500, 0, cached_tokens=500)})
        dear = {"input_mtok": 10, "cached_input_mtok": 0}
        self.configure(tmp_path, {"call": 0.001}, dear, mirror={"oracle": "dear", "share": 0.1})
        gate = cli("grade", log.directory, *AGREE, "--json").group["gate"]
        assert (gate["dear_cost_per_1000"], gate["saving"]) == pytest.approx((20, 0.25 * 0.9 - 0.05))

    def test_logged_costs_with_no_configuration(self, cli, log):
        log.shadow(AGREED * 112)
        records = list(map(json.loads, (path := log.directory / "written.jsonl").read_text().splitlines()))
        for record in records:
            record["legs"][0]["cost"], record["legs"][1]["cost"] = 1, 4
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        assert cli("grade", log.directory, *AGREE, "--json").group["gate"]["saving"] == pytest.approx(0.73)


def configure(directory, cheap=None, **queue):
    oracles = {name: {"url": DEAD_URL, "pin": f"{name}-1"} for name in ("cheap", "dear", "new")}
    oracles["cheap"] |= cheap or {}
    queue = {"oracles": ["cheap", "dear"], "mode": "shadow", "gates": None, **queue}
    write_config(directory, oracles=oracles, queue=queue)


SLOW = {"cheap": 300, "dear": 350}


class TestDeadline:
    def test_escalations_that_would_time_out_stop_the_gate_until_the_deadline_is_raised(self, log, on_log, tmp_path):
        log.shadow(MIXED * 150, ms=SLOW)
        configure(tmp_path, deadline_ms=600)
        group = on_log().group
        assert (group["verdict"], group["counts"]["late"], group["deadline_ms_needed"]) == ("does_not_help", 300, 750)
        assert "Set deadline_ms = 750" in group["headline"]
        configure(tmp_path, deadline_ms=750)
        assert on_log().group["verdict"] == "ship"

    def test_late_cases_use_up_the_disagreements_that_are_allowed(self, log, on_log, tmp_path):
        rows = every_twentieth()
        log.shadow(rows[:2], ms=SLOW)
        log.shadow(rows[2:])
        configure(tmp_path, deadline_ms=600)
        group = on_log("--price", "cheap=0").group
        assert (group["verdict"], rule(group), group["gate"]["disagreements"]) == ("ship", (">", 0.88), 8)
        assert "On 2 of 1,000 rows" in group["warnings"][0]

    @pytest.mark.parametrize(("own_deadline", "late"), [(2000, 30), (500, 0)])
    def test_cheap_timeout_takes_all_of_its_own_deadline(self, own_deadline, late, log, on_log, tmp_path):
        log.shadow(AGREED * 150 + [(None, None, "a")] * 30, ms={"cheap": 100, "dear": 100})
        configure(tmp_path, {"deadline_ms": own_deadline}, deadline_ms=600)
        group = on_log().group
        assert (group["counts"]["late"], group["verdict"] == "ship") == (late, not late)

    def test_dear_timeout_is_late_only_if_it_had_to_wait(self, log, on_log, tmp_path):
        log.shadow([*AGREED, ("a", 0.4, None)], ms={"cheap": 100})
        log.consult([("cheap", "a", 0.4), ("dear", None)], gate=SAMPLED, ms={"cheap": 100})
        configure(tmp_path, deadline_ms=600)
        assert on_log().group["counts"]["late"] == 1

    def test_doctor_goes_by_the_log_and_without_one_by_the_deadlines(self, cli, tmp_path):
        configure(tmp_path, deadline_ms=2500, escalate="unsure")
        assert says(cli("doctor"), "cheap may leave it only 500 of the decision's 2500 ms")
        PairLog(tmp_path / "consults", start=time.time() - 60).shadow(MIXED * 5, ms=SLOW)
        assert not says(cli("doctor"), "set deadline_ms")
        configure(tmp_path, deadline_ms=600, escalate="unsure")
        ran = cli("doctor")
        assert says(ran, "would miss the decision's 600 ms on 10 of 10") and says(ran, "set deadline_ms = 750")


class TestDearOracleWithAGate:
    def test_one_that_holds_answers_back_is_refused(self, log, on_log, on_file, tmp_path):
        log.shadow(AGREED * 112)
        configure(tmp_path, gates={"dear": GATE})
        for ran in (on_log("--write-gate", "gate.json"), on_file(AGREED * 112)):
            assert (ran.group["verdict"], "gate of its own" in ran.group["headline"]) == ("cannot_grade", True)
        assert not (tmp_path / "gate.json").exists()

    def test_one_that_applies_every_answer_is_to_be_deleted(self, log, on_log, tmp_path):
        log.shadow(AGREED * 112)
        configure(tmp_path, gates={"dear": GATE | {"threshold": 0}})
        assert "# delete gates.dear" in on_log("--write-gate", "gate.json").err

    def test_doctor_warns_of_one_that_came_later(self, cli, tmp_path):
        gate = write_gate(tmp_path / "g.json", oracle="cheap", model="cheap-1", **agrees_with("dear"))
        configure(tmp_path, escalate="unsure", gates={"cheap": gate, "dear": GATE})
        assert says(cli("doctor"), "answers that the gate of dear would hold back")


@pytest.mark.parametrize(("cheap", "dear"), [("cheap", "new"), ("new", "dear")])
def test_successor_on_either_side_keeps_the_mirrors_share(cheap, dear, cli, log, tmp_path):
    for said in "ab" * 112:
        log.consult([(cheap, said), (dear, said)], "shadow")
    gate = write_gate(tmp_path / "g.json", oracle="cheap", model="cheap-1", **agrees_with("dear"))
    mirror = {"mirror": {"oracle": "dear", "share": 0.1}}
    configure(tmp_path, mirror, oracles=["cheap", "dear", "new"], escalate="unsure", gates={"cheap": gate})
    pair = "--oracle", cheap, "--agree-with", dear, "--price", f"{cheap}=0", "--price", f"{dear}=1"
    ran = cli("grade", *pair, "--max-disagreement", 0.02, "--write-gate", "next.json")
    assert f'mirror = {{ oracle = "{dear}", share = 0.1 }}' in ran.err


def test_gate_file_names_both_sides_and_how_often_it_fired(log, on_log, tmp_path):
    log.shadow(MIXED * 150)
    ran = on_log("--write-gate", "gate.json")
    file = read_gate_file(tmp_path / "gate.json")
    assert (file.v, file.model, file.agree_with) == (4, "cheap-1", Reference("dear", "dear-1", "v1:f"))
    assert (file.max_disagreement, file.gate.terms.rate) == (0.02, (150, 300))
    for line in ('mirror = { oracle = "dear", share = 0.02 }', 'escalate = "unsure"', 'gates.cheap = "gate.json"'):
        assert line in ran.err


def test_files_spell_one_answer_in_many_ways(on_file):
    assert on_file([("Yes", 0.9, "true"), ("no", 0.9, "0"), ("yes", 0.9, "YES"), ("", "", "no")] * 60).code == 0


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--html", "page.html"), "takes no --html"),
        (("--threshold", 0), "takes no --threshold"),
        (("--max-harm", 0.1), "takes no --max-harm"),
        (("--max-error", 0.1), "takes no --max-error"),
        (("--price", "other=1"), "--price takes cheap=AMOUNT"),
        (("--map", "truth=dear"), "No truth or grader is read"),
        (("--where", "reference_answer=a"), "picks rows by their outcome"),
        (("--where", "oracle_answer=a"), "applies to every answer"),
        (("--where", "top_probability=0.9"), "applies to every answer"),
    ],
)
def test_flag_that_makes_no_sense_here_is_refused(flags, said, on_file):
    ran = on_file(AGREED, *flags)
    assert (ran.code, said in ran.err) == (2, True), ran.err
