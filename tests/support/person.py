"""A log with one person in it, a search of every byte, and a `sidecar` that is killed at its Nth change to the disk."""

import gzip
import hashlib
import json
import multiprocessing
import os
import signal
import time
from functools import partial
from itertools import count

from sidecar.cli import main
from sidecar.core import jsontext
from sidecar.core.encodings import zstd
from sidecar.core.outcome import Outcome
from sidecar.core.records import outcome_lines
from sidecar.store import segments, upkeep
from tests.support.logs import NEW_YEAR_2026, consult_line

KEY, EMAIL, TAG = "customer-4711", "zoë@example.org", "account-0815"
TEXTS = f"Please write to {EMAIL}", "My card was charged twice on Elm Street"
#: Calls that change what is on the disk.
CHANGES = ("fsync", "replace", "unlink", "utime")


def traces(*texts):
    """Each as it may be stored, and its hashes."""
    spellings = {json.dumps(text, ensure_ascii=each).encode() for text in texts for each in (True, False)}
    plain = {each[1:-1] for each in spellings}
    hashes = [hashlib.sha256(each).digest()[:10] for each in spellings | plain]
    # The watcher's index holds a hash of the input's hash.
    hashes += [hashlib.sha256(jsontext.digest(each).encode()).digest()[:10] for each in spellings]
    return plain | {*hashes, *(each.hex().encode() for each in hashes)}


THEIRS = traces(KEY, EMAIL, TAG, *TEXTS)


def content(name, data):
    unpack = {"zst": zstd.decompress, "gz": gzip.decompress}.get(name.removesuffix(".partial").rpartition(".")[2])
    return unpack(data) if unpack and data else data


def files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): content(path.name, path.read_bytes()) for path in paths}


def found_in(stored, wanted=THEIRS):
    return {(name, trace) for name, data in stored.items() for trace in wanted if trace in data + name.encode()}


def lines_by_id(stored):
    lines = (line for name, data in stored.items() if name.endswith(segments.SUFFIXES) for line in data.splitlines())
    return {json.loads(line)["id"]: line for line in lines if line.endswith(b"}") and line.startswith(b"{")}


def figures(report):
    """Without the inputs that it quotes, and the hash of its rows, which covers their keys."""
    if isinstance(report, dict):
        return {name: figures(each) for name, each in report.items() if name not in ("input", "rows_hash")}
    return list(map(figures, report)) if isinstance(report, list) else report


class Fleet:
    """Two replicas' logs and a backfill's. The person is in all but one segment, under ids that start with `a`."""

    def __init__(self, directory):
        self.directory, self._times = directory, count(NEW_YEAR_2026)
        self.first, self.second, backfill = (f"a{number:031x}" for number in range(3))
        tags = json.dumps({"account": TAG, "seats": 12}).encode()
        self.segments = [
            self.segment("one", self.consult(self.first, key=KEY, input=TEXTS[0], tags=tags)),
            self.segment("one", self.outcome("a3", consult_id=self.first), form="gzip"),
            self.segment("two", self.consult(self.second, key=KEY, input=TEXTS[1]), self.outcome("a4", key=KEY)),
            self.segment("two", self.consult("a5", key=KEY, input=TEXTS[1], mirror_of=self.second), form="open"),
            self.segment("backfill", self.consult(backfill, input=TEXTS[0], backfill_of=self.first)),
            self.segment("backfill", self.outcome("a6", consult_id=backfill)),
        ]
        self.untouched = self.segment("two")

    def consult(self, id=None, **more):
        ts = next(self._times)
        return consult_line(id or f"b{ts:031x}", ts, "a", "b", 0.9, **{"key": None if id else f"k{ts}", **more})

    def outcome(self, id, **fields):
        fields = {"grader": "support-team", "truth": "b", "decision": "queue", **fields}
        line = outcome_lines([Outcome.decode(json.dumps(fields).encode())], next(self._times))
        return line.replace(json.loads(line)["id"].encode(), id.encode())

    def segment(self, log, *lines, form="sealed"):
        """Between two of other people's consults."""
        (directory := self.directory / log).mkdir(parents=True, exist_ok=True)
        path = directory / segments.new_name(next(self._times))
        data = b"".join([self.consult(), *lines, self.consult()])
        if form == "gzip":
            path, data = path.with_name(f"{path.name}.gz"), gzip.compress(data)
        path.write_bytes(data)
        if form == "sealed":
            upkeep.seal_finished(directory, time.time(), [path.name])
            return segments.sealed_path(path)
        return path

    def files(self):
        return files(self.directory)

    def others(self):
        return {id: line for id, line in lines_by_id(self.files()).items() if not id.startswith("a")}

    def theirs(self):
        return {id: json.loads(line) for id, line in lines_by_id(self.files()).items() if id.startswith("a")}


def at_change(number, act, replace=setattr, calls=CHANGES):
    """`act` comes in place of that call, counted from 1."""
    made = count(1)

    def call(real, *arguments, **options):
        return act() if next(made) == number else real(*arguments, **options)

    for name in calls:
        replace(os, name, partial(call, getattr(os, name)))


def killed_at_change(number, *arguments):
    """The exit code of a `sidecar` in a process of its own. Forking saves loading the code each time."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "sidecar.cli.erase", "cyclopts", "pytest"])
    (process := context.Process(target=_dying, args=(number, arguments, dict(os.environ)))).start()
    process.join()
    return process.exitcode


def _dying(number, arguments, environment):
    os.environ.update(environment)
    at_change(number, lambda: os.kill(os.getpid(), signal.SIGKILL))
    main(arguments)
