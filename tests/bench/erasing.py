"""`make bench-erase`: one person out of a large log."""

import argparse
import shutil
import tempfile
from functools import partial
from pathlib import Path

from sidecar.store import segments
from tests.bench.grading import kept_log, measure, scratch_or, write_log
from tests.support.processes import SIDECAR


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--consults", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="write the log here once, and use it again")
    given = parser.parse_args()
    number = given.consults // 2 | 1
    with scratch_or(given.keep) as logs:
        kept = kept_log(Path(logs, str(given.consults)), partial(write_log, consults=given.consults))
        for selector in (("--key", f"T-{number}"), ("--containing", f"ticket {number}:")):
            with tempfile.TemporaryDirectory() as scratch:
                log = shutil.copytree(kept, Path(scratch, "log"))
                before = {path: path.stat().st_ctime_ns for path in segments.find(log)}
                seconds, mb = measure([*SIDECAR, "erase", log, *selector])
                rewritten = sum(path.stat().st_ctime_ns != changed for path, changed in before.items())
            assert rewritten == 1
            print(f"{selector[0]}: {seconds:.1f} s and {mb:.0f} MB, and 1 of {len(before)} segments was rewritten.")
    print("The target, for a key among a million consults: under 60 s and 300 MB.")


if __name__ == "__main__":
    main()
