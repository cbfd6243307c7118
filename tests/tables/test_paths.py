import json

import pytest

from sidecar.core.errors import BadInput

REPLY = {
    "answers": [{"label": "ham", "p": 0.1}, {"label": "spam", "p": 0.9}],
    "by-class": {"1": 0.2, "not spam": 0.3, "v1.5": 0.4},
    "content": '{"p": 0.6}',
}
PATHS = {
    "raw.answers[0].p": 0.1,
    "raw.answers.0.p": 0.1,
    "RAW.answers[-1].p": 0.9,
    "raw.by-class.1": 0.2,
    "raw.by-class.not spam": 0.3,
    "raw.content.p": 0.6,
    'raw."by-class"."v1.5"': 0.4,
    "raw.answers[?label=='spam'].p | [0]": 0.9,
    "raw.answers[*].p | max(@)": 0.9,
}


@pytest.mark.parametrize("path", PATHS)
def test_path_reaches_into_json(path, read):
    text = json.dumps([{"raw": REPLY}, {"raw": "timed out"}])
    assert read("rows.json", text, [f"score={path}"]).cells["score"] == [PATHS[path], None]


@pytest.mark.parametrize("path", PATHS)
def test_path_reaches_into_a_csv_cell(path, read):
    quoted = json.dumps(REPLY).replace('"', '""')
    assert read("rows.csv", f'id,raw\n1,"{quoted}"\n2,\n', [f"score={path}"]).cells["score"] == [PATHS[path], None]


@pytest.mark.parametrize("path", ["raw.answers[2].p", "raw.answers[?", "raw.answers | largest(@)"])
def test_path_that_leads_nowhere_is_refused(path, read):
    with pytest.raises(BadInput, match=r"'raw\.answers"):
        read("rows.json", json.dumps([{"raw": REPLY}]), [f"score={path}"])
