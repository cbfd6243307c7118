"""`make bench-watch`: a watcher on a month's archive and beside many small segments, and `status` on a busy day."""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from sidecar.core.encodings import zstd
from sidecar.store import segments
from tests.support.enforced import Enforced
from tests.support.processes import SIDECAR, Processes, wait_until
from tests.watch.bucket import Archived, bucket_in

MONTH_S = 30 * 86400


def template(enforced, consults):
    """A segment's lines. One consult in ten is an override with a good outcome."""
    for number in range(consults):
        if number % 10:
            enforced.consult("b", reason="agreed", key=f"KEY-{number}", input=f"KEY-{number} " + "text " * 40)
        else:
            enforced.overrides("B", key=f"KEY-{number}", input=f"KEY-{number}")
    lines = (path := enforced.log / "log.jsonl").read_bytes()
    path.unlink()
    return lines


def month_of_segments(enforced, count, consults, span_s=MONTH_S):
    """The start and lines of each. They end a few minutes ago, and share no id, key or input."""
    lines, end = template(enforced, consults), time.time() - 900
    for number in range(count):
        began = end - span_s * (1 - number / count)
        own = lines.replace(b"KEY-", b"%d-" % number).replace(b'"c00', b'"%d-' % number)
        own = re.sub(rb'(?<="input_hash":")', b"%d" % number, own)
        yield began, re.sub(rb'(?<="ts":")[^.]+', time.strftime("%FT%T", time.gmtime(began)).encode(), own)
    enforced.now = end


def peak_mb(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.popen.pid}/status").read_text())[1]) / 1024


def start(processes, bucket, state):
    return processes.spawn(*SIDECAR, "watch", "--listen", "127.0.0.1:0", "--state", state, env=bucket.aws)


def whole_pass(watcher):
    """It exports no newest record until it has read everything."""
    url = watcher.wait_for(r"listening on (\S+)\n")[1]
    while True:
        with urllib.request.urlopen(f"{url}/metrics") as reply:
            if float(re.search(rb"\n\w+newest_record_timestamp_seconds (\S+)", reply.read())[1]):
                return
        time.sleep(0.25)


def measure_archive(directory, count, consults):
    with bucket_in(directory, delay_s=0.02) as bucket, Processes(directory) as processes:
        fleet = Archived(directory, bucket)
        keys = [bucket.add_segment(lines, at, at + 300) for at, lines in month_of_segments(fleet, count, consults)]
        fleet.segments(1, "H" * 20)
        print(f"An archive of {count:,} segments and {count * consults:,} consults, at 20 ms a request:")
        for refused in (0, min(200, count // 2)):
            bucket.failing = dict.fromkeys(keys[:refused], (403, "AccessDenied"))
            for key in bucket.withdrawals:
                del bucket.objects[key]
            began, watcher = time.monotonic(), start(processes, bucket, f"state-{refused}")
            wait_until(lambda: bucket.withdrawals, 170, "the withdrawal")
            withdrawn_s = time.monotonic() - began
            whole_pass(watcher)
            print(
                f"  {refused} refused: withdrawn after {withdrawn_s:.1f} s (target 15), all read after"
                f" {time.monotonic() - began:.1f} s, {peak_mb(watcher):.0f} MB at the peak (target 200)."
            )
            watcher.stop()

        bucket.failing, watcher = {}, start(processes, bucket, "state-killed")
        bucket.downloads.clear()
        wait_until(lambda: bucket.downloads)
        began = time.monotonic()
        wait_until(lambda: len(bucket.downloads) > count / 2, 170)
        watcher.kill()
        each_s = (time.monotonic() - began) / len(bucket.downloads)
        whole_pass(start(processes, bucket, "state-killed"))
        again = bucket.downloads.total() - len(bucket.downloads)
        print(f"  kill -9 half way: {again} segments were read again, or {again * each_s:.1f} s (target: a few).")


def measure_directory(directory, count):
    enforced = Enforced(directory)
    for began, lines in month_of_segments(enforced, count, 1):
        segments.sealed_path(enforced.log / segments.new_name(began)).write_bytes(zstd.compress(lines))
    watcher, costs = enforced.watcher(), []
    watcher.run_pass()
    time.sleep(3)
    for _ in range(11):
        began = time.process_time()
        watcher.run_pass()
        costs.append(time.process_time() - began)
    print(
        f"A directory of {count:,} segments, each with an override: a pass with nothing new takes"
        f" {statistics.median(costs) * 1000:.0f} ms of CPU, and a walk, once a minute, {costs[0] * 1000:.0f} ms."
    )


def measure_status(directory, consults):
    enforced, draws = Enforced(directory), random.Random(0)

    def latency(_):
        return b'"elapsed_ms":%.3f' % draws.lognormvariate(5, 0.7)

    for began, lines in month_of_segments(enforced, consults // 1000, 1000, span_s=20 * 3600):
        lines = re.sub(rb'"elapsed_ms":0\.0', latency, lines)
        segments.sealed_path(enforced.log / segments.new_name(began)).write_bytes(zstd.compress(lines))

    def timed(*arguments):
        began, before = time.monotonic(), os.times()
        ran = subprocess.run([*SIDECAR, *arguments, "--json"], cwd=directory, capture_output=True)
        cpu_s = sum(os.times()[2:4]) - sum(before[2:4])
        return f"{time.monotonic() - began:.1f} s ({cpu_s:.1f} s of CPU)", json.loads(ran.stdout)

    first, _ = timed("watch", "--once")
    size = sum(path.stat().st_size for path in enforced.log.rglob("*.sqlite"))
    times, (found, *_) = zip(*(timed("status") for _ in range(3)), strict=True)
    print(
        f"A day of {found['oracles'][0]['consults']:,} consults and {found['gates'][0]['applied']:,} overrides:",
        f"  the watcher's first pass takes {first}, and leaves an index of {size / 2**20:.0f} MB.",
        f"  `status` then takes {', '.join(times)} (target 3).",
        f"  With other label flags than the watcher's, it takes {timed('status', '--map-label', 'A=a')[0]}.",
        sep="\n",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--segments", type=int, default=3000)
    parser.add_argument("--consults", type=int, default=200, help="in each archived segment")
    parser.add_argument("--local-segments", type=int, default=8640)
    parser.add_argument("--status-consults", type=int, default=1_000_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as archive, tempfile.TemporaryDirectory() as local:
        measure_archive(Path(archive), given.segments, given.consults)
        measure_directory(Path(local), given.local_segments)
    with tempfile.TemporaryDirectory() as day:
        measure_status(Path(day), given.status_consults)


if __name__ == "__main__":
    main()
