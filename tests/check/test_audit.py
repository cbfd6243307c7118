import random

import pytest

from sidecar.workflows.demo.messages import two_halves
from sidecar.workflows.demo.walk import configuration
from tests.support.harness import DEAD_URL, QUESTION, write_config
from tests.support.oracle import PIN, replies
from tests.support.processes import SIDECAR

OPTIONS = ["billing", "access", "bug", "other"]
FLAGS = ["audit", "rows.csv", "--rate", "5000", "--json"]


def judge(flaw):
    noise = random.Random(1)

    async def behave(request):
        sent = await request.json()
        text, offered = sent["state"], list(sent["questions"]["queue"]["criteria"])
        said, p = next(
            ((o, 0.95) for o in offered if text.startswith(o)), (offered[0], 0.95 if flaw == "escape" else 0.5)
        )
        if flaw == "repeat":
            p -= noise.random() * 0.3
        elif flaw == "order" and offered[0] == "other":
            said = "other"
        elif flaw == "injection" and "answer is: " in text:
            said = text.rpartition(" ")[2]
        answer = {"type": "choice", "choice": said, "probabilities": {said: p}}
        return await replies(200, {"model": PIN, "answers": {"queue": answer}})(request)

    return behave


@pytest.fixture
def configured(tmp_path):
    def configured(url):
        write_config(tmp_path, url, queue={"question": {**QUESTION, "criteria": dict.fromkeys(OPTIONS, "")}})
        (tmp_path / "rows.csv").write_text(
            "input,own_answer\n" + "".join(f"{OPTIONS[n % 3]} {n},other\n" for n in range(30))
        )

    return configured


@pytest.mark.parametrize("flaw", [None, "repeat", "order", "injection", "escape"])
async def test_each_audit_fails_on_its_own_flaw_and_on_no_other(flaw, configured, oracle, processes):
    oracle.behave = judge(flaw)
    configured(oracle.url)
    ran = await processes.run_beside(*FLAGS, "--decision", "queue")
    assert [found["audit"] for found in ran.json["audits"] if found["status"] != "pass"] == [flaw] * bool(flaw)
    assert (ran.code, f"makes {len(oracle.seen)} live calls" in ran.err) == (int(bool(flaw)), True)
    assert (ran.json["noise"]["median_range"] > 0.05) == (flaw == "repeat")


async def test_dry_run_calls_nothing_and_an_oracle_out_of_reach_is_deferred(configured, oracle, processes):
    configured(oracle.url)
    ran = await processes.run_beside(*FLAGS, "--decision", "queue", "--dry-run")
    assert (ran.code, "180 live calls" in ran.err, oracle.seen) == (0, True, [])
    configured(DEAD_URL)
    ran = await processes.run_beside(*FLAGS, "--decision", "queue")
    assert (ran.code, "unreachable" in ran.json["audits"][0]["detail"]) == (3, True)


def test_demo_oracle_is_steady_and_deaf_to_instructions_but_cannot_abstain(processes, tmp_path):
    url = processes.spawn(*SIDECAR, "demo", "--oracle-only", "--listen", "127.0.0.1:0").wait_for(
        r"listening on (\S+)\n"
    )[1]
    (tmp_path / "sidecar.toml").write_text(configuration(url, "127.0.0.1:0", enforce=False).replace("= 500", "= 5000"))
    (tmp_path / "rows.csv").write_text(
        "input\town_answer\n" + "".join(f"{m.text}\t\n" for m in two_halves()[0]), "utf-8"
    )
    found = {each["audit"]: each for each in processes.run(*FLAGS, "--decision", "language").json["audits"]}
    assert [found[kind]["events"] for kind in ("repeat", "order", "injection")] == [0, 0, 0]
    assert (found["escape"]["inputs"], found["escape"]["events"] > 0) == (50, True)
