"""What was seen, less what varies between runs or may change: ids, times, ports, versions and wording."""

import json
import re
from collections import defaultdict

from tests.golden.serving import script

_FRAMING = ("host", "content-length", "transfer-encoding", "connection", "date", "server")
_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z"
#: Their values are a caller's or an oracle's, so nothing in them is normalised, and nothing may be added to them.
VERBATIM = ("input", "answer", "own_answer", "criteria", "tags", "distribution", "after", "truth")


def views(seen):
    records = [json.loads(line) for line in seen["log"].splitlines()]
    replies, requests, logged = {}, {}, {}
    for case in script.CASES:
        reply, asked = seen["cases"][case.name]["reply"], seen["cases"][case.name]["requests"]
        id = reply["headers"].get("sidecar-consult-id")
        replies[case.name] = _reply(case, json.loads(json.dumps(reply).replace(id, "<id>")) if id else reply)
        requests[case.name] = [_request(request) for request in asked]
        logged[case.name] = [_plain(each) for each in records if each["id"] == id or each.get("grader") == case.name]
    requests["probe"] = [_request(request) for request in seen["probes"]]
    logged["probe"] = [_plain(each) for each in records if each["type"] == "probe"]
    assert sum(map(len, logged.values())) == len(records), "the log has a record that no case accounts for"
    samples = {name: list(_samples(text)) for name, text in seen["metrics"].items()}
    return {
        "replies": replies,
        "requests": requests,
        "records": logged,
        "metrics": _families(seen["metrics"]["main"], samples["main"]),
        "counts": _counts(samples),
        "openapi": _openapi(seen["openapi"]),
    }


def _reply(case, reply):
    headers = {name: value for name, value in reply["headers"].items() if name not in _FRAMING}
    if case.name.startswith("drop-in") and reply["body"] == case.reply_of(None)[1]:
        return {**reply, "headers": headers, "body": "<the oracle's bytes>"}
    body = json.loads(reply["body"])
    if isinstance(body, dict) and "message" in body.get("error", ()):
        body["error"]["message"] = _worded(body["error"]["message"])
    return {**reply, "headers": headers, "body": body}


def _request(request):
    headers = {
        name: re.sub(r"^oracle-sidecar/\S+$", "oracle-sidecar/<version>", value)
        for name, value in request["headers"].items()
        if name not in _FRAMING and (name, value) != ("accept", "*/*")
    }
    return {**request, "headers": headers}


def _worded(value):
    return "<words>" if value and isinstance(value, str) else value


def _plain(record):
    def within(part):
        if isinstance(part.get("elapsed_ms"), int | float):
            part["elapsed_ms"] = "<ms>"
        if "host" in part:
            part["host"] = re.sub(r":\d+$", ":<port>", part["host"])
        return part | {name: _worded(part[name]) for name in ("detail", "misfit") if name in part}

    record = within(record) | {"id": record["id"] and "<id>", "ts": re.sub(_TIME, "<time>", record["ts"])}
    if "legs" in record:
        record["legs"] = [within(leg) | {"gate": leg["gate"] and within(leg["gate"])} for leg in record["legs"]]
    return record


def _samples(text):
    for name, labels, value in re.findall(r"^oracle_sidecar_(\w+)(?:{(.*)})? (\S+)$", text, re.MULTILINE):
        yield name, dict(sorted(re.findall(r'(\w+)="([^"]*)"', labels))), float(value)


def _families(text, samples):
    """Each metric's type and label names, and the values that exist of each label that no configuration decides."""
    families = {}
    for family, type in re.findall(r"^# TYPE oracle_sidecar_(\w+) (\w+)$", text, re.MULTILINE):
        series = [labels for name, labels, _ in samples if name in (family, f"{family}_bucket")]
        families[family] = {"type": type, "labels": sorted({" ".join(labels) for labels in series})}
        for label in ("reason", "cause", "route", "direction", "mode", "le"):
            if values := {labels[label] for labels in series if label in labels}:
                families[family][label] = {"<includes>": sorted(values)}
    return families


def _counts(samples):
    """Series that are not 0, by the values of their labels in the order of the labels' names."""
    counts = defaultdict(dict)
    for sidecar, series in samples.items():
        for name, labels, value in series:
            if value and not name.endswith(("_bucket", "_sum", "_created")) and name not in ("build_info", "in_flight"):
                counts[f"{sidecar}: {name}"][",".join(labels.values())] = int(value) if value.is_integer() else value
    return counts


def _openapi(document):
    def names(node):
        """Of every property below, however the schemas are split up."""
        if isinstance(node, dict) and "$ref" in node:
            target = document
            for part in node["$ref"].split("/")[1:]:
                target = target[part]
            return names(target)
        if isinstance(node, dict):
            return set(node.get("properties", ())) | names(list(node.values()))
        return set().union(*map(names, node)) if isinstance(node, list) else set()

    return {
        f"{method.upper()} {path}": {
            "takes": {"<includes>": sorted(names(operation.get("requestBody")))},
            "gives": {status: {"<includes>": sorted(names(reply))} for status, reply in operation["responses"].items()},
        }
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
        if method in ("get", "post") and path != "/status"
    }
