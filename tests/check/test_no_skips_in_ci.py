import pytest

from tests.support.shared import ROOT

SKIPS = {
    "marked": "@pytest.mark.skipif(True, reason='no model')\ndef test_it(): pass",
    "called": "def test_it(): pytest.skip('no model')",
    "module": "pytest.skip('no model', allow_module_level=True)",
}


@pytest.mark.slow
@pytest.mark.parametrize(("required", "outcome"), [("", {"skipped": 3}), ("1", {"errors": 2, "failed": 1})])
def test_every_kind_of_skip_fails_in_ci_and_only_there(required, outcome, pytester, monkeypatch):
    monkeypatch.setenv("REQUIRE_PROGRAMS", required)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    pytester.makepyfile(**{f"test_{name}": f"import pytest\n{body}" for name, body in SKIPS.items()})
    pytester.runpytest_subprocess("-p", "tests.conftest", "--continue-on-collection-errors").assert_outcomes(**outcome)
