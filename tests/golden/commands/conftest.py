"""The commands and stored files, as released. These tests know the product only as its users do.

`expected/` has what the release gave, a file for each test module. A later release may add a field, flag or metric, but
neither remove nor change one. `<str>` and `<list>` stand for any text and any list, and `<any>` for any value.

To record anew, after adding a case: `RECORD_GOLDEN=1 pytest tests/golden/commands`, without xdist. Then read the diff:
a line that is changed or gone is a broken promise.
"""

import gc
import json
import logging
import os
import runpy
import shlex
import shutil
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.golden.commands import judge

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]

#: Wording, and advice that may improve. These fields must stay, with any content.
LOOSE = {
    **dict.fromkeys(("headline", "detail"), "<str>"),
    **dict.fromkeys(("warnings", "made_worse", "notes"), "<list>"),
    "more_rows": "<any>",
}
KINDS = {"<str>": str, "<list>": list, "<any>": object}


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def report(self):
        return {"exit": self.code, **self.json}


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Runs a command line in a copy of `fixtures/` and `inputs/`, and in this process, since starting is slow."""
    for source in (ROOT / "fixtures" / "v1", ROOT / "fixtures" / "v2", HERE / "inputs"):
        shutil.copytree(source, tmp_path / source.name)
    for name in list(os.environ):
        if name.startswith(("SIDECAR_", "JUDGE_", "OTEL_", "FORCE_COLOR")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("JUDGE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("JUDGE_API_KEY", "test-key-1234")
    monkeypatch.setenv("COLUMNS", "400")
    root, thresholds = logging.getLogger(), gc.get_threshold()
    handlers, levels = root.handlers[:], {logger: logger.level for logger in _loggers()}

    def run(folder, line):
        monkeypatch.chdir(tmp_path / folder)
        monkeypatch.setattr(sys, "argv", ["sidecar", *shlex.split(line)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Cyclopts application invoked without tokens")
            runpy.run_path(str(ROOT / "sidecar" / "__main__.py"), run_name="__main__")
        assert Path(sys.modules["sidecar"].__file__).resolve().is_relative_to(ROOT), "another checkout's code ran"
        return Ran(ended.value.code, *capfd.readouterr())

    yield run
    root.handlers[:] = handlers
    gc.set_threshold(*thresholds)
    for logger in _loggers():
        logger.setLevel(levels.get(logger, logging.NOTSET))


def _loggers():
    ours = [name for name in logging.root.manager.loggerDict if name.partition(".")[0] == "sidecar"]
    return [logging.getLogger(name) for name in ("", *ours)]


@pytest.fixture
def live_judge(run, monkeypatch):
    with judge.serving() as url:
        monkeypatch.setenv("JUDGE_URL", url)
        yield


@pytest.fixture
def released(request):
    """Asserts that all that the release gave in this test is in `found`. Fields named in `loose` may hold anything."""
    path, name = HERE / "expected" / f"{request.path.stem.removeprefix('test_')}.json", request.node.name

    def released(found, loose=()):
        found = json.loads(json.dumps(found, default=str))
        known = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        if os.environ.get("RECORD_GOLDEN") == "1":
            known[name] = _to_keep(found, LOOSE | dict.fromkeys(loose, "<any>"))
            path.write_text(_compact(known) + "\n", encoding="utf-8")
        broken = list(_differences(known[name], found, ""))
        assert not broken, "\n".join(broken)

    return released


def _to_keep(value, loose, key=None):
    if key in loose:
        return loose[key] if isinstance(value, KINDS[loose[key]]) else "<any>"
    if key == "reason" and len(str(value)) > 40:
        return "<str>"
    if isinstance(value, dict):
        return {key: _to_keep(each, loose, key) for key, each in value.items()}
    if isinstance(value, list):
        return [_to_keep(each, loose) for each in value]
    return float(f"{value:.7g}") if isinstance(value, float) and key != "newest_record" else value


def _differences(old, new, at):
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            yield from _differences(old[key], new[key], f"{at}.{key}") if key in new else [f"{at}.{key} is gone"]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, f"{at}[{index}]")
    elif not _is_same(old, new):
        yield f"{at} was {old!r}, and is {new!r}"


def _is_same(old, new):
    if isinstance(old, str) and old in KINDS:
        return isinstance(new, KINDS[old])
    if type(old) is float and type(new) in (int, float):
        return new == pytest.approx(old, rel=1e-5, abs=1e-9)
    return old == new and isinstance(old, bool) == isinstance(new, bool)


def _compact(value, indent=""):
    """JSON in which what is short or flat takes one line."""
    line = json.dumps(value, ensure_ascii=False)
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if len(line) < 200 or not any(isinstance(each, dict | list) for each in children):
        return line
    if isinstance(value, list):
        return "[\n" + ",\n".join(f"{indent} {_compact(each, indent + ' ')}" for each in value) + "]"
    members = (f"{indent} {json.dumps(key)}: {_compact(each, indent + ' ')}" for key, each in value.items())
    return "{\n" + ",\n".join(members) + "}"
