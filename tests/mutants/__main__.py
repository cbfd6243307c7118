"""`make mutants`: break each promise on purpose in a copy of the source, and require its tests to fail."""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tests.mutants.promises import MUTANTS
from tests.support.shared import ROOT

PATIENCE_S = 180


def is_applicable(mutant):
    path = ROOT / "sidecar" / mutant.file
    return path.is_file() and path.read_text().count(mutant.old) == 1


@contextmanager
def project_copy():
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("sidecar", "tests", "fixtures"):
            shutil.copytree(ROOT / name, Path(scratch, name), ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", scratch)
        yield Path(scratch)


def python(copy, *arguments):
    # REQUIRE_PROGRAMS makes a skipped test fail, so that it cannot pass for a good one.
    env = {**os.environ, "PYTHONPATH": str(copy), "REQUIRE_PROGRAMS": "1"}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=copy, env=env, capture_output=True, text=True, timeout=PATIENCE_S)


def pytest(copy, tests):
    flags = ["-q", "-rfE", "--color=no", "-p", "no:schemathesis", f"--basetemp={copy}/tmp"]
    return python(copy, "-m", "pytest", *flags, *(f"tests/{test}" for test in tests))


def why_not_caught(mutant):
    """None if each of its tests ran and failed. An error in collection or in a fixture proves nothing."""
    with project_copy() as copy:
        path = copy / "sidecar" / mutant.file
        path.write_text(path.read_text().replace(mutant.old, mutant.new))
        imported = python(copy, "-c", "import sidecar." + mutant.file.removesuffix(".py").replace("/", "."))
        if imported.returncode:
            return f"it breaks importing, which proves nothing:\n{imported.stderr}"
        try:
            ran = pytest(copy, mutant.tests)
        except subprocess.TimeoutExpired:
            return f"its tests did not end in {PATIENCE_S} s"
    if missed := [test for test in mutant.tests if f"\nFAILED tests/{test}" not in ran.stdout]:
        return f"{' and '.join(missed)} did not fail:\n{ran.stdout}{ran.stderr}"
    return None


def main():
    """An argument picks the mutants whose name or file holds it."""
    words = sys.argv[1:]
    chosen = [m for m in MUTANTS if not words or any(word in f"{m.name} {m.file}" for word in words)]
    if not chosen:
        sys.exit(f"No mutant's name or file holds {' or '.join(words)}.")
    if stale := [f"  {m.name}: {m.old!r} in sidecar/{m.file}" for m in chosen if not is_applicable(m)]:
        sys.exit("\n".join(["These are not in the source exactly once; update tests/mutants/promises.py:", *stale]))
    with project_copy() as copy:
        unmutated = pytest(copy, sorted({test for mutant in chosen for test in mutant.tests}))
    if unmutated.returncode:
        sys.exit(f"{unmutated.stdout}{unmutated.stderr}\nThe tests do not pass without a mutant, so none was tried.")
    caught = 0
    with ThreadPoolExecutor(2) as pool:
        for mutant, why in zip(chosen, pool.map(why_not_caught, chosen), strict=True):
            print(f"NOT CAUGHT  {mutant.name}: {why}" if why else f"caught      {mutant.name}", flush=True)
            caught += why is None
    print(f"{caught} of {len(chosen)} mutants were caught.")
    sys.exit(caught < len(chosen))


if __name__ == "__main__":
    main()
