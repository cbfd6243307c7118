"""`make bench-grade`: time and peak memory of `watch` and `grade` on a large log, and of `grade` on a CSV."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sidecar.config.settings import LogSettings
from sidecar.core.answer import OracleAnswer
from sidecar.core.consult import new_id
from sidecar.core.gate import settle
from sidecar.core.outcome import Outcome
from sidecar.core.records import outcome_lines
from sidecar.store.log import LiveLog
from tests.support.enforced import Enforced
from tests.support.logs import NEW_YEAR_2026, consult_line
from tests.support.oracle import PIN
from tests.support.processes import SIDECAR

OPTIONS = ("billing", "access", "bug", "sales", "other")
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
                reason = settle(own, OracleAnswer(said, score), option_count=len(OPTIONS), mode="enforce", gate=gate)
                fields |= {"gate": gate, "mode": "enforce", "reason": reason, "model": PIN}
            lines = consult_line(id := new_id(ts), ts, own, said, score, **fields)
            if number % 2:
                outcome = Outcome(consult_id=id, grader="support-team", truth=f'"{truth}"'.encode())
                lines += outcome_lines([outcome], ts + 1)
            store.writer.append(lines)
            size += len(lines)
    return size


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--consults", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only-watch", action="store_true")
    given, seconds = parser.parse_args(), []
    measure_watch(given.consults, given.rounds)
    if given.only_watch:
        return
    print(f"{'consults':>10} {'log MB':>7} {'grade s':>8} {'peak MB':>8} {'bare s':>7} {'bare MB':>8}")
    for consults in (given.consults // 10, given.consults):
        with tempfile.TemporaryDirectory() as log:
            size = write_log(Path(log), consults)
            commands = [*SIDECAR, "grade", log, "--max-harm", "0.5"], [sys.executable, "-c", BARE_JOIN, log]
            rounds = [[*measure(commands[0]), *measure(commands[1])] for _ in range(given.rounds)]
        medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
        seconds.append(medians[0])
        print("{:>10,} {:>7.0f} {:>8.1f} {:>8.0f} {:>7.1f} {:>8.0f}".format(consults, size / 2**20, *medians))
    print(f"Ten times the log took {seconds[1] / seconds[0]:.1f} times as long.")
    with tempfile.TemporaryDirectory() as scratch:
        write_csv(path := Path(scratch, "rows.csv"), rows := given.consults // 10)
        rounds = [measure([*SIDECAR, "grade", path, "--max-harm", "0.5"]) for _ in range(given.rounds)]
    print("A CSV of {:,} rows: {:.1f} s, {:.0f} MB.".format(rows, *map(statistics.median, zip(*rounds, strict=True))))


if __name__ == "__main__":
    main()
