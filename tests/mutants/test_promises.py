from tests.mutants.promises import MUTANTS
from tests.support.shared import ROOT


def test_each_mutant_still_quotes_the_source():
    quoted = {each.name: (ROOT / "sidecar" / each.file).read_text("utf-8").count(each.old) for each in MUTANTS}
    assert quoted == dict.fromkeys(quoted, 1)
