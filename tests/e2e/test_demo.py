import json
import re
import subprocess

from tests.support.processes import SIDECAR
from tests.support.shared import program


def test_demo_earns_a_gate_survives_its_oracle_and_loses_the_gate_when_traffic_shifts(processes, tmp_path):
    ran = processes.run("demo", "--dir", "kept")
    assert (ran.code, ran.err) == (0, "")
    alone, helped = map(float, re.search(r"Right: ([\d.]+)% alone, ([\d.]+)% with", ran.out).groups())
    assert helped > alone
    reasons = ["timeout"] * 3 + ["circuit_open", "pin_retired", "applied", "unmeasured"]
    assert re.findall(r" ms: (\w+)", ran.out) == reasons
    assert re.findall(r"pin_retired (\d)", ran.out) == ["0", "1", "0"]
    assert re.findall(r"gate \w+\): (\w+)", ran.out) == ["holding", "WITHDRAWN"]
    assert re.search(r"all (\d+) of WTForms.*again: .* kept its own answer \1 times", ran.out, re.DOTALL)
    watched = processes.run("watch", "--once", "--outside-label", "other", "--config", "kept/sidecar.toml")
    assert watched.code == 1
    assert watched.out.splitlines()[0] in ran.out
    assert "<svg" in (tmp_path / "kept" / "report.html").read_text()

    assert int(re.search(r"it answers (\d+) of \d+ cases otherwise", ran.out)[1]) > 0
    assert int(re.search(r"would have decided (\d+) of them otherwise", ran.out)[1]) > 0
    logged = processes.run("log", "kept/successor/consults", "--type", "consult", "--json").out
    consults = [json.loads(line) for line in logged.splitlines()]
    assert {each["reason"] for each in consults} == {"agreed", "applied", "below_threshold", "answered"}
    assert {each["route"] for each in consults if each["oracle"] == "next"} == {"decide", "proxy"}


def test_demo_serve_keeps_the_gate_that_grade_gives_and_its_curl_lines_work(processes):
    program("curl")
    demo = processes.spawn(*SIDECAR, "demo", "--serve", "--listen", "127.0.0.1:0", "--dir", "kept")
    demo.wait_for("--follow")
    replies = [
        subprocess.check_output(line, shell=True, text=True) for line in re.findall("^curl .*", demo.output, re.M)
    ]
    expected = ['"applied"', '"choice": "de"', "retire", "oracle_sidecar_pin_retired", '"measured":true']
    assert all(word in reply for word, reply in zip(expected, replies, strict=True))
    assert demo.stop() == 0
    assert processes.run("grade", "kept/consults", "--max-harm", "0.25").out.splitlines()[0] in demo.output
