"""`make drill`: a retired pin pages a person, through real Prometheus and Alertmanager at the shipped intervals."""

import json
import math
import re
import threading
import time
from contextlib import contextmanager
from itertools import cycle, islice
from urllib.parse import urlencode

from sidecar.client import Client
from tests.support.monitoring import DEPLOY, get_json, start_alertmanager, start_prometheus, webhook
from tests.support.processes import SIDECAR, wait_until

MOST_SECONDS_TO_PAGE = 120
REPLICAS = 3
MESSAGES = [
    ("Dieses Feld ist erforderlich und darf nicht leer sein.", "de"),
    ("Ce champ est obligatoire, merci.", "fr"),
]


@contextmanager
def traffic(urls):
    stop = threading.Event()

    def send():
        clients = [Client(url) for url in urls]
        for client, (text, truth) in islice(zip(cycle(clients), cycle(MESSAGES)), 10_000):
            result = client.decide("language", text, own_answer="de")
            client.outcome(result.consult_id, truth=truth, grader="the drill")
            if stop.wait(0.1):
                break

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def panels_without_data(prometheus, since):
    dashboard = json.loads((DEPLOY / "grafana" / "dashboards" / "oracle-sidecar.json").read_text())
    queries = [(panel["title"], t["expr"]) for panel in dashboard["panels"] for t in panel.get("targets", ())]
    for variable in dashboard["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        queries.append((variable["name"], f"count by ({label}) ({selector})"))
    empty = []
    for oracle, decision in ((".*", ".*"), ("langid", "language")):
        values = {"$oracle": oracle, "$decision": decision, "$__rate_interval": "1m", "$__range": "3h"}
        for title, expression in queries:
            for name, value in values.items():
                expression = expression.replace(name, value)
            span = {"query": expression, "start": since, "end": time.time(), "step": 5}
            series = get_json(f"{prometheus}/api/v1/query_range?{urlencode(span)}")["data"]["result"]
            if not any(math.isfinite(float(value)) for each in series for _, value in each["values"]):
                empty.append((title, expression))
    print(f"Ran the dashboard's {len(queries)} queries; {len(empty)} gave no data.")
    return empty


def test_retired_pin_pages_once_and_resolves(processes):
    since = time.time()
    oracle = processes.spawn(*SIDECAR, "demo", "--oracle-only", "--listen", "127.0.0.1:0").wait_for(
        r"listening on (\S+)\n"
    )[1]
    env = {"ORACLE_URL": oracle, "SIDECAR_LISTEN": "127.0.0.1:0", "SIDECAR_ADMIN_LISTEN": "127.0.0.1:0"}
    config = DEPLOY / "compose" / "sidecar.toml"
    replicas = [processes.serve("--config", config, "--log-dir", "consults", env=env) for _ in range(REPLICAS)]
    targets = [replica.wait_for(r"also on (\S+)\n")[1] for replica in replicas]

    with webhook() as (address, received), traffic([replica.url for replica in replicas]):
        prometheus = start_prometheus(processes, start_alertmanager(processes, address), targets)
        scraped_twice = urlencode(
            {"query": 'count(rate(oracle_sidecar_consults_total{reason="applied"}[1m]) > 0) == 3'}
        )
        wait_until(lambda: get_json(f"{prometheus}/api/v1/query?{scraped_twice}")["data"]["result"], 90, "scrapes")
        assert received == []

        print(f"\nRetiring the pin under {REPLICAS} replicas.")
        retired_at = time.monotonic()
        get_json(f"{oracle}/control/retire", {})
        paged_at, path, body = wait_until(lambda: received, 2 * MOST_SECONDS_TO_PAGE, "the page")[0]
        (alert,) = json.loads(body)["alerts"]
        print(f"Time to page: {paged_at - retired_at:.0f} s. {alert['annotations']['summary']}")
        assert (path, alert["status"]) == ("/page", "firing")
        assert alert["labels"] == {
            "alertname": "OraclePinRetired",
            "severity": "page",
            "oracle": "langid",
            "pin": "py3langid-0.4",
        }
        assert paged_at - retired_at <= MOST_SECONDS_TO_PAGE

        healed_at = time.monotonic()
        get_json(f"{oracle}/control/heal", {})
        resolved_at, path, body = wait_until(lambda: received[1:], 300, "the resolved notice")[0]
        print(f"Resolved {resolved_at - healed_at:.0f} s after the oracle healed.")
        assert (path, json.loads(body)["status"], len(received)) == ("/page", "resolved", 2)

        rules = [rule for group in get_json(f"{prometheus}/api/v1/rules")["data"]["groups"] for rule in group["rules"]]
        assert [rule["name"] for rule in rules if rule["health"] != "ok" or rule.get("state") == "firing"] == []
        assert panels_without_data(prometheus, since) == []
