"""`make bench-grade`: `watch` and `grade` on a large log, `grade` on a CSV, and a log of many small segments."""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path

from sidecar.config.settings import LogSettings
from sidecar.core.answer import OracleAnswer
from sidecar.core.consult import new_id
from sidecar.core.gate import settle
from sidecar.core.outcome import Outcome
from sidecar.core.records import outcome_lines
from sidecar.store import segments, upkeep
from sidecar.store.log import LiveLog
from tests.support.enforced import Enforced
from tests.support.harness import write_config
from tests.support.logs import NEW_YEAR_2026, consult_line
from tests.support.oracle import PIN
from tests.support.processes import SIDECAR, Processes
from tests.support.s3 import aws_settings

OPTIONS = ("billing", "access", "bug", "sales", "other")
#: One every five minutes.
SEGMENTS_A_MONTH = 8640
BARE_JOIN = """
import duckdb, sys
columns = dict.fromkeys(("id", "reason", "consult_id", "truth"), "TEXT")
log = f"read_json('{sys.argv[1]}/*.zst', format='newline_delimited', columns={columns})"
duckdb.sql(f"SELECT c.reason, o.truth, count(*) FROM {log} c JOIN {log} o ON o.consult_id = c.id GROUP BY ALL").show()
"""


def write_log(directory, consults, gate=None, first=0):
    """Every other consult gets an outcome. Segments are sealed, as in service."""
    chance, size = random.Random(first), 0
    with LiveLog(LogSettings(directory=directory)) as store:
        for number in range(first, first + consults):
            truth, score, ts = chance.choice(OPTIONS), round(chance.uniform(0.3, 1), 4), NEW_YEAR_2026 + number / 10
            own, said = (truth if chance.random() < p else chance.choice(OPTIONS) for p in (0.6, score))
            text = f"Ticket {number}: " + chance.randbytes(100).hex()
            fields = {"options": OPTIONS, "input": text, "key": f"T-{number}"}
            if gate:
                answer = OracleAnswer(said, score)
                reason = settle(own, answer, mode="enforce", clears=gate.fires(answer))
                fields |= {"gate": gate, "mode": "enforce", "reason": reason, "model": PIN}
            lines = consult_line(id := new_id(ts), ts, own, said, score, **fields)
            if number % 2:
                outcome = Outcome(consult_id=id, grader="support-team", truth=f'"{truth}"'.encode())
                lines += outcome_lines([outcome], ts + 1)
            store.writer.append(lines)
            size += len(lines)
    return size


def write_month(directory, files):
    """The same month of ten consults every five minutes, in this many segments."""
    with tempfile.TemporaryDirectory() as scratch:
        write_log(Path(scratch), 10 * SEGMENTS_A_MONTH)
        lines = [line for path in segments.find(Path(scratch)) for line in segments.lines(path)]
    directory.mkdir()
    each = len(lines) // files
    for number in range(files):
        name = segments.new_name(NEW_YEAR_2026 + number * each / 15)
        (directory / name).write_bytes(b"".join(lines[number * each : (number + 1) * each]))
    upkeep.seal_finished(directory, time.time())


def kept_log(directory, write):
    """Writing is the slow part, so a log that an earlier run finished is used again."""
    if not directory.exists():
        with tempfile.TemporaryDirectory(dir=directory.parent) as scratch:
            write(Path(scratch, "log"))
            Path(scratch, "log").rename(directory)
    return directory


def scratch_or(keep):
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
    return nullcontext(keep) if keep else tempfile.TemporaryDirectory()


def write_csv(path, rows):
    chance = random.Random(0)
    with path.open("w") as file:
        file.write("id,input,own_answer,oracle_answer,top_probability,truth,model,grader\n")
        for number in range(rows):
            truth, score = chance.choice(OPTIONS), round(chance.uniform(0.3, 1), 4)
            own, said = (truth if chance.random() < p else chance.choice(OPTIONS) for p in (0.6, score))
            file.write(f"{number},Ticket {chance.randbytes(50).hex()},{own},{said},{score},{truth},m-1,support-team\n")


def measure(command):
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{command} ended with {status}"
    return time.monotonic() - started, usage.ru_maxrss / 1024


def measure_watch(consults, rounds):
    """Each figure is a whole `sidecar watch --once`, from its start to its exit."""
    with tempfile.TemporaryDirectory() as scratch:
        (enforced := Enforced(Path(scratch))).configure(threshold=0.8)
        write_log(enforced.log, consults, enforced.gate)
        enforced.now += consults
        command = [*SIDECAR, "watch", "--once", "--config", Path(scratch, "sidecar.toml")]
        print("A first pass of watch over {:,} consults: {:.1f} s, {:.0f} MB.".format(consults, *measure(command)))
        index_mb = sum(path.stat().st_size for path in (enforced.log / "watch").iterdir()) / 2**20
        print(f"Its index takes {index_mb:.0f} MB, and holds {enforced.report().applied:,} overrides.")
        print(f"A pass with nothing new: {statistics.median(measure(command)[0] for _ in range(rounds)):.2f} s.")
        passes = []
        for round in range(rounds):
            write_log(enforced.log, 4000, enforced.gate, first=consults + 4000 * round)
            # The other 4,000 records are late outcomes, scattered over the whole log.
            for number in random.Random(round).sample(range(consults), 4000):
                enforced.outcome(
                    key=f"T-{number}", decision="queue", truth=OPTIONS[number % 5], file=f"late-{round}.jsonl"
                )
            passes.append(measure(command)[0])
        print(f"A pass with 10,000 further records: {statistics.median(passes):.2f} s.")


def side_by_side(commands, rounds):
    """The median seconds and MB of each. They take turns, so that a busy machine weighs on all alike."""
    figures = [[figure for command in commands for figure in measure(command)] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*figures, strict=True)]


def grade(source):
    return [*SIDECAR, "grade", source, "--max-harm", "0.5"]


def measure_grade(most, rounds, logs):
    print(f"{'consults':>10} {'grade s':>8} {'peak MB':>8} {'bare s':>7} {'bare MB':>8} {'ratio':>6}")
    for consults in (most // 10, most):
        log = kept_log(logs / str(consults), partial(write_log, consults=consults))
        figures = side_by_side([grade(log), [sys.executable, "-c", BARE_JOIN, log]], rounds)
        print(
            "{:>10,} {:>8.1f} {:>8.0f} {:>7.1f} {:>8.0f} {:>6.2f}".format(consults, *figures, figures[0] / figures[2])
        )
    print("The target, for a million: a ratio of at most 1.6, in under 500 MB.")
    with tempfile.TemporaryDirectory() as scratch:
        write_csv(path := Path(scratch, "rows.csv"), rows := most // 10)
        print("A CSV of {:,} rows: {:.1f} s, {:.0f} MB.".format(rows, *side_by_side([grade(path)], rounds)))


def measure_segments(rounds, logs, idle_s):
    many, few = (kept_log(logs / f"month-{n}", partial(write_month, files=n)) for n in (SEGMENTS_A_MONTH, 10))
    for name, command in (("grade", grade), ("log --json", lambda log: [*SIDECAR, "log", log, "--json"])):
        many_s, _, few_s, _ = side_by_side([command(many), command(few)], rounds)
        target = " (target: at most 2)" * (name == "grade")
        print(f"{name}: {many_s:.2f} s on 8,640 segments, {few_s:.2f} s on ten: {many_s / few_s:.2f} times{target}.")
    limits = {"max_mb": 800, "keep_days": 30}
    set_ups = {
        "no limits": {},
        "max_mb and keep_days": limits,
        "those and an archive": {**limits, "archive": "s3://l/a"},
    }
    with ExitStack() as stack:
        running = {}
        for name, settings in set_ups.items():
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            shutil.copytree(many, home / "log", copy_function=shutil.copy)
            for path in segments.find(home / "log") if "archive" in settings else ():
                segments.receipt_path(path).touch()
            write_config(home, log=settings)
            processes = stack.enter_context(Processes(home))
            running[f"An idle sidecar, {name}"] = processes.serve("--log-dir", "log", env=aws_settings(home))
        follower = processes.spawn(*SIDECAR, "log", many, "--follow", "--since", "1m")
        # Past the start, and the first look at every segment.
        time.sleep(8)
        before = {process.popen.pid: cpu_seconds(process) for process in (*running.values(), follower)}
        time.sleep(idle_s)
        for name, process in (*running.items(), ("log --follow", follower)):
            target = " (target: under 2%)" * (process is not follower)
            print(f"{name}: {(cpu_seconds(process) - before[process.popen.pid]) / idle_s:.1%} of a core{target}.")


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--consults", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--idle-s", type=float, default=30)
    parser.add_argument("--keep", type=Path, help="write the logs that are graded here once, and use them again")
    only = parser.add_mutually_exclusive_group()
    for part in ("watch", "grade", "segments"):
        only.add_argument(f"--only-{part}", dest="only", action="store_const", const=part)
    given = parser.parse_args()
    if given.only in (None, "watch"):
        measure_watch(given.consults, given.rounds)
    with scratch_or(given.keep) as logs:
        if given.only in (None, "grade"):
            measure_grade(given.consults, given.rounds, Path(logs))
        if given.only in (None, "segments"):
            measure_segments(given.rounds, Path(logs), given.idle_s)


if __name__ == "__main__":
    main()
