"""Things that are not part of the project: outside data, and programs that may not be installed."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data"
#: As in CI, where a test that cannot run must fail.
IS_STRICT = bool(os.environ.get("REQUIRE_PROGRAMS"))


def data_file(name):
    if not (DATA / name).exists():
        give_up(f"the outside data file ../shared/data/{name} is not here")
    return DATA / name


def find_program(*names):
    search = os.pathsep.join([os.environ["PATH"], str(ROOT / ".tools" / "bin"), "/usr/sbin"])
    return next(filter(None, (shutil.which(name, path=search) for name in names)), None)


def give_up(why):
    """Skip the test, except in CI."""
    (pytest.fail if IS_STRICT else pytest.skip)(why)


def program(*names):
    """The first of these programs that is installed."""
    return find_program(*names) or give_up(f"{names[0]} is not installed; .ci/install installs it")
