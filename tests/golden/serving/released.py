"""The files in `released/`, and what it takes to keep their promises.

A file has one line for each case. `{"<like>": NAME, "<but>": {PATH: VALUE}}` stands for the earlier case NAME, with
those values in place of its own. `{"<includes>": [...]}` is a set that may grow.
"""

import json
import math
from pathlib import Path

from tests.golden.serving.views import VERBATIM

FOLDER = Path(__file__).parent / "released"


def read(view):
    cases = {}
    for name, stored in json.loads((FOLDER / f"{view}.json").read_text("utf-8")).items():
        like = isinstance(stored, dict) and stored.get("<like>")
        cases[name] = _patched(cases[like], stored["<but>"]) if like else stored
    return cases


def write(view, cases):
    lines, whole = [], {}
    for name, value in cases.items():
        changes = {like: dict(_changes(earlier, value)) for like, earlier in whole.items()}
        shorter = [{"<like>": like, "<but>": but} for like, but in changes.items() if "" not in but]
        stored = min([value, *shorter] if view in ("replies", "requests", "records") else [value], key=_length)
        lines.append(f"{json.dumps(name)}: {json.dumps(stored, ensure_ascii=False)}")
        whole[name] = value
    (FOLDER / f"{view}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def broken(released, now, path="", exact=False):
    """Each thing released that is gone or different. Unless `exact`, an object may have gained fields."""
    if isinstance(released, dict) and "<includes>" in released and isinstance(now, dict):
        yield from (f"{path}: {item} is gone" for item in released["<includes>"] if item not in now["<includes>"])
    elif isinstance(released, dict) and isinstance(now, dict):
        yield from (f"{path}/{name} is new" for name in now if exact and name not in released)
        for name, value in released.items():
            if name in now:
                yield from broken(value, now[name], f"{path}/{name}", exact or name in VERBATIM)
            else:
                yield f"{path}/{name} is gone"
    elif isinstance(released, list) and isinstance(now, list) and len(released) == len(now):
        for index, pair in enumerate(zip(released, now, strict=True)):
            yield from broken(*pair, f"{path}/{index}", exact)
    elif type(released) is not type(now) or not (
        math.isclose(released, now) if type(now) is float else released == now
    ):
        yield f"{path} was {released!r} and is {now!r}"


def _length(value):
    return len(json.dumps(value))


def _changes(old, new, path=""):
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() <= new.keys():
        for name, value in new.items():
            yield from _changes(old[name], value, f"{path}/{name}") if name in old else [(f"{path}/{name}", value)]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _changes(*pair, f"{path}/{index}")
    elif json.dumps(old) != json.dumps(new):
        yield path, new


def _patched(like, changes):
    whole = json.loads(json.dumps(like))
    for path, value in changes.items():
        *way, last = path.split("/")[1:]
        part = whole
        for step in way:
            part = part[int(step) if isinstance(part, list) else step]
        part[int(last) if isinstance(part, list) else last] = value
    return whole
