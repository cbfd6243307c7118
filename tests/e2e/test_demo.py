import re
import subprocess

from tests.support.processes import SIDECAR
from tests.support.shared import program


def test_demo_earns_a_gate_gains_on_held_back_rows_and_survives_its_oracle(processes, tmp_path):
    ran = processes.run("demo", "--dir", "kept")
    assert (ran.code, ran.err) == (0, "")
    alone, helped = map(float, re.search(r"Right: ([\d.]+)% alone, ([\d.]+)% with", ran.out).groups())
    assert helped > alone
    assert re.findall(r" ms: (\w+)", ran.out) == ["timeout"] * 3 + ["circuit_open", "pin_retired", "applied"]
    assert re.findall(r"pin_retired (\d)", ran.out) == ["0", "1", "0"]
    assert processes.run("grade", "kept/consults", "--max-harm", "0.25").out.splitlines()[0] in ran.out
    assert "<svg" in (tmp_path / "kept" / "report.html").read_text()


def test_curl_lines_of_demo_serve_work(processes):
    program("curl")
    demo = processes.spawn(*SIDECAR, "demo", "--serve", "--listen", "127.0.0.1:0")
    demo.wait_for("--follow")
    replies = [
        subprocess.check_output(line, shell=True, text=True) for line in re.findall("^curl .*", demo.output, re.M)
    ]
    expected = ['"applied"', '"choice": "de"', "retire", "oracle_sidecar_pin_retired", '"measured":true']
    assert all(word in reply for word, reply in zip(expected, replies, strict=True))
    assert demo.stop() == 0
