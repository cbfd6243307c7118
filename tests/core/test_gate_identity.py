"""Only a gate knows its rule, and its id names that rule."""

import ast

import msgspec
import pytest

from sidecar.core.gate import Gate, Reference
from tests.support.harness import GATE, load
from tests.support.shared import ROOT

MEASURED = Gate(scalar="margin", operator=">=", threshold=0.9, measured=True, models=("m-1",), rows_hash="sha256:1")
DECIDING = {
    "question": "page",
    "scalar": "confidence",
    "operator": ">",
    "threshold": 0.9 + 1e-15,
    "by_answer": (("block", None),),
    "measured": False,
    "models": ("m-2",),
    "oracle": "another",
    "fingerprint": "v1:f",
    "own_version": "2",
    "endpoint": "/v2",
    "rows_hash": "sha256:2",
    "agree_with": Reference("dear"),
    "after": (("cheap", "0123456789abcdef"),),
}
#: What has a `threshold` and is no Gate: the configuration's table, the command line's rule, a report, a record.
NO_GATES = {
    "config": {"written"},
    "watch": {"logged"},
    "grading": {"rule", "grading.rule", "self", "self.rule"},
    "report": {"row", "report.gate", "self.gate", "grading.rule"},
}


def test_no_module_but_the_gates_own_reads_a_threshold():
    package = ROOT / "sidecar"
    reads = [
        f"{path.relative_to(package)}:{node.lineno}"
        for path in set(package.rglob("*.py")) - set(package.glob("core/gate*.py"))
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr == "threshold"
        and ast.unparse(node.value) not in NO_GATES.get(path.parent.name, ())
    ]
    assert reads == []


@pytest.mark.parametrize("field", sorted(set(Gate.__struct_fields__) - {"reason", "host", "terms"}))
def test_id_changes_with_whatever_decides_when_it_fires_and_with_its_rows(field):
    assert msgspec.structs.replace(MEASURED, **{field: DECIDING[field]}).id != MEASURED.id


@pytest.mark.parametrize("field", ["reason", "host", "terms"])
def test_id_stays_when_only_a_note_changes(field):
    assert msgspec.structs.replace(MEASURED, **{field: "another"}).id == MEASURED.id


async def test_each_leg_logs_the_id_that_status_shows(start, backup):
    sidecar = await start(
        jev={"api_key_env": "UNSET"},
        oracles={"backup": {"url": backup.url, "pin": "b-1"}},
        queue={"oracles": ["jev", "backup"], "gates": {"jev": GATE, "backup": GATE}},
    )
    await sidecar.decide()
    shown = (await sidecar.request("GET", "/status")).json["decisions"]["queue"]["gates"]
    logged = {leg["oracle"]: leg["gate"]["id"] for leg in sidecar.records()[0]["legs"]}
    assert logged == {name: gate["id"] for name, gate in shown.items()}
    assert logged["jev"] != logged["backup"]


def test_doctor_shows_the_id(tmp_path, cli):
    assert load(tmp_path).decisions["queue"].question().gates["jev"].id in cli("doctor").out
