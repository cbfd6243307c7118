"""The live route, a log, its export, its backfill and its fixture agree on which rows fire, and to what effect."""

import asyncio
import random
import threading
from contextlib import AsyncExitStack
from dataclasses import dataclass

import pytest

from sidecar.config.loader import Loader
from sidecar.core.effect import Effect
from sidecar.evaluation.evidence.cases import NONE
from sidecar.evaluation.evidence.fixture import Fixture
from sidecar.evaluation.evidence.sources import Query, open_source
from sidecar.evaluation.grading.counting import Grading
from sidecar.evaluation.grading.rule import Rule
from sidecar.workflows.replay.rows import replay
from tests.support.harness import GATE, KEY, read_log, start_sidecar
from tests.support.oracle import PIN, FakeOracle, replies

#: The options, and for some of them another spelling that a grader or an application might use.
VOCABULARIES = {
    "words": {"billing": "Billing ", "access": "ACCESS", "NA": "na", "other": "other"},
    "look-alikes": {"1.1": "1.1", "1.10": " 1.10", "a": "a", "A": "A", "2": 2},
    "two options": {"spam": "Spam", "ham": "ham"},
    "yes or no": {True: 1, False: "no"},
}
CONSULTS = 90


@dataclass
class Consult:
    input: int
    key: str | None
    own: object
    #: The option that the own answer means.
    own_means: object
    id: str = ""
    emitted: object = None
    applied: bool = False
    #: Its rank and its words, for the outcome that stands.
    outcome: tuple | None = None


class World:
    def __init__(self, spellings, seed):
        self.chance, self.spellings, self.options = random.Random(seed), spellings, list(spellings)
        pick, inputs = self.chance.choice, range(CONSULTS * 2 // 3)
        self.truth = {n: pick(self.options) for n in inputs}
        self.said = {n: self.truth[n] if self.chance.random() < 0.75 else pick(self.options) for n in inputs}
        self.score = {n: pick([0.6, 0.89, 0.9, 0.97, 1.0]) for n in inputs}
        self.falls_back = {n for n in inputs if self.chance.random() < 0.15}
        self.consults = []
        for _ in range(CONSULTS):
            means = pick([None, *self.options, self.truth[n := pick(inputs)]])
            own = self.spellings[means] if means is not None and self.chance.random() < 0.2 else means
            self.consults.append(
                Consult(n, pick([None, f"T-{n}", f"T-{n}", f"U-{self.chance.randrange(40)}"]), own, means)
            )

    @property
    def question(self):
        if self.options == [True, False]:
            return {"type": "yes_no", "instructions": "Is it?"}
        return {"type": "choice", "instructions": "Which?", "criteria": dict.fromkeys(self.options, "")}

    async def answers(self, request):
        number = (await request.json())["state"]["number"]
        if number in self.falls_back and request.path.startswith("/first"):
            return await replies(500, {})(request)
        said, score = self.said[number], self.score[number]
        answer = {"type": "choice", "choice": said, "probabilities": {said: score}}
        if isinstance(said, bool):
            answer = {"type": "noul", "noul": score if said else round(1 - score, 2)}
        return await replies(200, {"model": PIN, "answers": {"queue": answer}})(request)

    async def live(self, directory, url):
        async with AsyncExitStack() as stack:
            never_trips = {"breaker": {"failures": 10**6}}
            sidecar = await start_sidecar(
                stack,
                directory,
                f"{url}/first",
                jev=never_trips,
                oracles={"backup": {"url": url, "pin": PIN}},
                queue={"question": self.question, "oracles": ["jev", "backup"], "gates": {"jev": GATE, "backup": GATE}},
            )
            for place, consult in enumerate(self.consults):
                reply = (await sidecar.decide({"number": consult.input}, consult.own, key=consult.key)).json
                consult.id, consult.applied = reply["consult_id"], reply["reason"] == "applied"
                consult.emitted = self.said[consult.input] if consult.applied else consult.own_means
                for _ in range(self.chance.choice([0, 1, 1, 1, 2])):
                    assert (await sidecar.outcome(self._outcome(consult, place))).status == 202

    def _outcome(self, consult, place):
        truth, by_id = self.truth[consult.input], consult.key is None or self.chance.random() < 0.6
        about = {"consult_id": consult.id} if by_id else {"key": consult.key, "decision": "queue"}
        if self.chance.random() < 0.6:
            words, given = {"truth": truth}, {"truth": self.chance.choice([truth, self.spellings[truth]])}
            graded = [consult] if by_id else [each for each in self.consults if each.key == consult.key]
        else:
            words = given = {"correct": consult.emitted == truth or (consult.emitted is None and place % 2 == 0)}
            graded = [consult]
        rank = by_id, "truth" in words
        for each in graded:
            if each.outcome is None or rank >= each.outcome[0]:
                each.outcome = rank, words
        return {**about, **given, "grader": "the world"}

    def effect(self, consult):
        """Worked out the long way: the worst that the override does under any truth that the outcome allows."""
        if consult.outcome is None:
            return None
        words, said, own = consult.outcome[1], self.said[consult.input], consult.own_means
        if "truth" in words:
            possible = [words["truth"]]
        elif consult.emitted is None:
            possible = self.options
        else:
            possible = [option for option in self.options if (option == consult.emitted) == words["correct"]]
        if own == said:
            return Effect.AGREEMENT
        effects = {
            Effect.BENEFICIAL if truth == said else Effect.HARMFUL if own in (truth, None) else Effect.BOTH_WRONG
            for truth in possible
        }
        return next(each for each in (Effect.HARMFUL, Effect.BOTH_WRONG, Effect.BENEFICIAL) if each in effects)


@pytest.fixture
def oracle_on_a_thread():
    """The commands run their own event loops, so the oracle cannot share the test's."""
    loop, oracle = asyncio.new_event_loop(), FakeOracle()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield asyncio.run_coroutine_threadsafe(oracle.__aenter__(), loop).result()
    asyncio.run_coroutine_threadsafe(oracle.__aexit__(), loop).result()
    loop.call_soon_threadsafe(loop.stop)


def graded(source, gate, oracle):
    """By row id: whether the gate fires, and the effect."""
    with open_source([str(source)], Query()) as opened:
        (group,) = [group for group in opened.groups if group.id.oracle == oracle]
        grading, ids = Grading(group, Rule()), [example.id for example in group.examples(range(len(group)))]
    firing = set(grading.firing(gate).tolist())
    effects = [None if effect == NONE else Effect(effect) for effect in grading.effects.tolist()]
    return {id: (row in firing, effects[row]) for row, id in enumerate(ids)}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_every_reader_agrees_with_the_live_route(vocabulary, seed, oracle_on_a_thread, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("JEV_KEY", KEY)
    world = World(VOCABULARIES[vocabulary], seed)
    oracle_on_a_thread.behave = world.answers
    asyncio.run(world.live(tmp_path, oracle_on_a_thread.url))
    settings = Loader(tmp_path / "sidecar.toml", {"JEV_KEY": KEY}).load()
    gate, live = (
        settings.decisions["queue"].question().gates["jev"],
        {c.id: (c.applied, world.effect(c)) for c in world.consults},
    )
    first = {c.id: live[c.id] for c in world.consults if c.input not in world.falls_back}
    assert {Effect.HARMFUL, Effect.BENEFICIAL, Effect.AGREEMENT, None} <= {effect for _, effect in first.values()}

    assert cli("log", "--parquet", "export.parquet").code == 0
    for source in (tmp_path / "consults", tmp_path / "export.parquet"):
        assert graded(source, gate, "jev") == first
        assert graded(source, gate, "backup") == {id: live[id] for id in live.keys() - first.keys()}
    reports = [
        cli("grade", source, "--max-harm", "0.5", "--json").json["groups"] for source in ("consults", "export.parquet")
    ]
    assert sorted(reports[0], key=str) == sorted(reports[1], key=str)

    again = ["--decision", "queue", "--oracle", "backup", "--out", "again", "--rate", "2000"]
    assert cli("backfill", "consults", *again).code == 0
    source_of = {record["id"]: record["backfill_of"] for record in read_log(tmp_path / "again", "consult")}
    assert {source_of[id]: found for id, found in graded(tmp_path / "again", gate, "backup").items()} == live

    recorded = cli("record", "--decision", "queue", "--out", "fixture", "--missing-at-random")
    assert recorded.code == 0, recorded.err
    labelled = {id: found for id, found in first.items() if found[1] is not None}
    assert graded(tmp_path / "fixture", gate, "jev") == labelled
    replayed = replay(Fixture.read(tmp_path / "fixture"), settings)
    assert {each.row.id: (each.applied, each.effect.at_worst) for each in replayed} == labelled
    net = sum(
        (effect is Effect.BENEFICIAL) - (effect is Effect.HARMFUL) for fires, effect in labelled.values() if fires
    )
    assert f"own answer {net / len(labelled):.3f} " in recorded.out
    assert cli("check", "fixture").code == 0


def test_fixture_keeps_what_its_labels_were_said_to_mean(oracle_on_a_thread, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("JEV_KEY", KEY)
    world = World({"billing": "invoices", "access": "access", "other": "other"}, seed=0)
    oracle_on_a_thread.behave = world.answers
    asyncio.run(world.live(tmp_path, oracle_on_a_thread.url))
    flags = ["--decision", "queue", "--out", "fixture", "--missing-at-random", "--map-label", "invoices=billing"]
    assert cli("record", *flags).code == 0

    settings = Loader(tmp_path / "sidecar.toml", {"JEV_KEY": KEY}).load()
    replayed = {each.row.id: each.effect.at_worst for each in replay(Fixture.read(tmp_path / "fixture"), settings)}
    assert any(consult.own == "invoices" and consult.id in replayed for consult in world.consults)
    assert replayed == {consult.id: world.effect(consult) for consult in world.consults if consult.id in replayed}
