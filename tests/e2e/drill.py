"""`make drill`: a retired pin and a harmful gate each page once, through real Prometheus and Alertmanager."""

import json
import math
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count, cycle, islice
from urllib.parse import urlencode

from sidecar.client import Client
from sidecar.workflows.demo.oracle import NEXT_PIN, PIN
from tests.support.monitoring import DEPLOY, get_json, start_alertmanager, start_prometheus, webhook
from tests.support.processes import SIDECAR, wait_until
from tests.support.s3 import aws_settings, start_seaweedfs
from tests.support.shared import program

MOST_SECONDS_TO_PAGE = 120
REPLICAS = 3
CONFIG = DEPLOY / "compose" / "sidecar.toml"
MESSAGES = [
    ("Dieses Feld ist erforderlich und darf nicht leer sein.", "de"),
    ("Ce champ est obligatoire, merci.", "fr"),
]
OLD_THRESHOLD, NEXT_THRESHOLD = 0.9, 0.95
SUCCESSOR = f"""
[oracles.next]
url = "${{ORACLE_URL}}"
pin = "{NEXT_PIN}"
deadline_ms = 500
probe = true

[decisions.traits]
oracles = ["langid", "next"]
mode = "advise"
precondition = "type(input) == 'string'"
questions.english = {{ type = "yes_no", instructions = "Is it English?" }}
"""


def with_successor(config):
    """`next` mirrors `langid`, and is its fallback on both routes, under a gate of its own."""
    gate = f'gates.next = {{ threshold = {NEXT_THRESHOLD}, reason = "The drill." }}'
    leads = 'mirror = { oracle = "next", share = 1 }\nfallback = "next"'
    leads += "\nprice = { call = 0.0001 }\nbudget = { per_day = 20 }"
    config = config.replace('oracles = ["langid"]', f'oracles = ["langid", "next"]\nescalate = "unsure"\n{gate}')
    return config.replace("[oracles.langid]", f"[oracles.langid]\n{leads}") + SUCCESSOR


def drop_in(url, text):
    """The model that answered, and its answer."""
    question = {"type": "choice", "criteria": dict.fromkeys(["de", "en", "es", "fr"])}
    try:
        reply = get_json(f"{url}/proxy/langid/v1/systemone", {"state": text, "questions": {"q": question}})
    except OSError as error:
        return None, str(error)
    return reply["model"], reply["answers"]["q"]["choice"]


@contextmanager
def traffic(urls):
    """Gives, for each message sent, its truth and what came of it on both routes."""
    stop, sent = threading.Event(), []

    def send():
        clients = [(url, Client(url)) for url in urls]
        for (url, client), (text, truth) in islice(zip(cycle(clients), cycle(MESSAGES)), 10_000):
            result = client.decide("language", text, own_answer="en")
            client.outcome(result.consult_id, truth=truth, grader="the drill")
            sent.append((truth, result, client.decide_all("traits", text), drop_in(url, text)))
            if stop.wait(0.1):
                break

    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        try:
            yield sent
        finally:
            stop.set()
        sending.result()


def assert_no_answer_lost(sent):
    models = Counter(model for *_, (model, _) in sent)
    print(f"{len(sent)} messages on each route. Drop-in calls were answered by {dict(models)}.")
    assert [reply for truth, *_, reply in sent if reply[1] != truth] == []
    assert set(models) == {PIN, NEXT_PIN}
    assert {result.reason for _, result, *_ in sent} <= {"applied", "below_threshold"}
    assert {traits.reason for _, _, traits, _ in sent} == {"answered"}


def assert_each_overrode_under_its_own_gate(sent, records):
    """The successor's score for the French message would clear the old gate, and does not clear its own."""
    oracle_of = {record["id"]: record["oracle"] for record in records}
    seen = Counter((oracle_of[result.consult_id], truth, result.answer) for truth, result, *_ in sent)
    print(f"Oracle, truth and final answer: {dict(seen)}")
    assert set(seen) == {("langid", "de", "de"), ("langid", "fr", "fr"), ("next", "de", "de"), ("next", "fr", "en")}
    held_back = {result.suggestion.top_probability for _, result, *_ in sent if result.source == "own"}
    assert OLD_THRESHOLD < min(held_back) <= max(held_back) < NEXT_THRESHOLD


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
            if decision != ".*":
                is_by_question = "_questions_total" in expression and "_consults_total" not in expression
                values["$decision"] = "traits" if is_by_question else decision
            for name, value in values.items():
                expression = expression.replace(name, value)
            span = {"query": expression, "start": since, "end": time.time(), "step": 5}
            series = get_json(f"{prometheus}/api/v1/query_range?{urlencode(span)}")["data"]["result"]
            if not any(math.isfinite(float(value)) for each in series for _, value in each["values"]):
                empty.append((title, expression))
    print(f"Ran the dashboard's {len(queries)} queries; {len(empty)} gave no data.")
    return empty


def start_oracle(processes):
    """Gives the variables that point the configuration at it."""
    oracle = processes.spawn(*SIDECAR, "demo", "--oracle-only", "--listen", "127.0.0.1:0")
    url = oracle.wait_for(r"listening on (\S+)\n")[1]
    return {"ORACLE_URL": url, "SIDECAR_LISTEN": "127.0.0.1:0", "SIDECAR_ADMIN_LISTEN": "127.0.0.1:0"}


def start_watcher(processes, *arguments, env):
    watcher = processes.spawn(*SIDECAR, "watch", *arguments, "--state", "index", "--listen", "127.0.0.1:0", env=env)
    watcher.url = watcher.wait_for(r"listening on (\S+)\n")[1]
    return watcher


def query(prometheus, expression):
    return get_json(f"{prometheus}/api/v1/query?{urlencode({'query': expression})}")["data"]["result"]


def broken_or_firing(prometheus):
    rules = [rule for group in get_json(f"{prometheus}/api/v1/rules")["data"]["groups"] for rule in group["rules"]]
    return [rule["name"] for rule in rules if rule["health"] != "ok" or rule.get("state") == "firing"]


def test_retired_pin_costs_no_answer_and_pages_once_and_resolves(processes):
    since, env = time.time(), start_oracle(processes)
    oracle = env["ORACLE_URL"]
    (processes.directory / "sidecar.toml").write_text(with_successor(CONFIG.read_text()))
    replicas = [processes.serve("--log-dir", "consults", env=env) for _ in range(REPLICAS)]
    watcher = start_watcher(processes, "consults", env=env)
    targets = [replica.wait_for(r"also on (\S+)\n")[1] for replica in replicas]

    with webhook() as (address, received), traffic([replica.url for replica in replicas]) as sent:
        prometheus = start_prometheus(processes, start_alertmanager(processes, address), targets, watcher.url)
        scraped_twice = 'count(rate(oracle_sidecar_consults_total{reason="applied"}[1m]) > 0) == 3'
        wait_until(lambda: query(prometheus, scraped_twice), 90, "scrapes")
        assert received == []
        assert query(prometheus, 'sum(oracle_sidecar_mirrors_total{oracle="next", reason="answered"}) > 0')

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
            "pin": PIN,
        }
        assert alert["annotations"]["summary"].endswith("A fallback covers for it. Move on with `sidecar migrate`.")
        assert paged_at - retired_at <= MOST_SECONDS_TO_PAGE

        healed_at = time.monotonic()
        get_json(f"{oracle}/control/heal", {})
        resolved_at, path, body = wait_until(lambda: received[1:], 300, "the resolved notice")[0]
        print(f"Resolved {resolved_at - healed_at:.0f} s after the oracle healed.")
        assert (path, json.loads(body)["status"], len(received)) == ("/page", "resolved", 2)

        assert broken_or_firing(prometheus) == []
        assert panels_without_data(prometheus, since) == []

    assert_no_answer_lost(sent)
    assert [replica.stop() for replica in replicas] == [0] * REPLICAS
    logged = processes.run("log", "consults", "--type", "consult", "--json", env=env).out
    assert_each_overrode_under_its_own_gate(sent, map(json.loads, logged.splitlines()))


class Application:
    """It says that every message is English. Each outcome goes to another replica than its consult did."""

    def __init__(self, replicas):
        self.clients, self._numbers = [Client(replica.url) for replica in replicas], count()

    def ask(self, replica, text, truth):
        result = self.clients[replica].decide("language", f"{text} ({next(self._numbers)})", own_answer="en")
        self.clients[replica - 1].outcome(result.consult_id, truth=truth, grader="the drill")
        time.sleep(0.1)
        return result

    def ask_each(self, text, truth):
        return [self.ask(replica, text, truth) for replica in range(len(self.clients))]


def test_harmful_gate_is_withdrawn_everywhere_and_pages_once(processes):
    french = "Ce champ est obligatoire, merci de le remplir avant de continuer."
    quoting_french = f"Help, I get: {french}"
    start_seaweedfs(program("weed"), processes, aws := aws_settings(processes.directory))
    env = start_oracle(processes) | aws
    log = '[log]\narchive = "s3://logs/consults"\nsegment_age_s = 5\n'
    (processes.directory / "sidecar.toml").write_text(CONFIG.read_text().replace("[log]\n", log))
    replicas = [processes.serve("--log-dir", f"pod-{number}", env=env) for number in range(REPLICAS)]
    targets = [replica.wait_for(r"also on (\S+)\n")[1] for replica in replicas]
    watcher, application = start_watcher(processes, env=env), Application(replicas)

    with webhook() as (address, received):
        prometheus = start_prometheus(processes, start_alertmanager(processes, address), targets, watcher.url)
        for _ in range(10):
            application.ask_each(french, "fr")
        wait_until(lambda: query(prometheus, "oracle_sidecar_watch_fixed == 30"), 90, "the good overrides")
        assert received == []

        print(f"\nHarm begins under {REPLICAS} replicas.")
        began, began_at = datetime.now(UTC), time.monotonic()
        assert {result.answer for result in application.ask_each(quoting_french, "en")} == {"fr"}
        first_minutes = {f"{moment:%Y-%m-%d %H:%M}" for moment in (began, datetime.now(UTC))}
        wait_until(lambda: {r.answer for r in application.ask_each(quoting_french, "en")} == {"en"}, 90, "withdrawal")
        print(f"All gave their own answers again after {time.monotonic() - began_at:.0f} s.")
        assert {result.reason for result in application.ask_each(quoting_french, "en")} == {"unmeasured"}

        paged_at, path, body = wait_until(lambda: received, MOST_SECONDS_TO_PAGE, "the page")[0]
        (alert,) = json.loads(body)["alerts"]
        print(f"Time to page: {paged_at - began_at:.0f} s. {alert['annotations']['summary']}")
        assert (path, alert["status"]) == ("/page", "firing")
        assert alert["labels"] == {
            "alertname": "OracleGateWithdrawn",
            "severity": "page",
            "oracle": "langid",
            "decision": "language",
        }
        harm = processes.run("watch", "--once", "--json", env=env).json["gates"][0]["withdrawal"]["harm"]
        minute = harm["began"][:16].replace("T", " ")
        assert minute in first_minutes
        assert alert["annotations"]["summary"] == (
            "The gate of language (oracle langid) was withdrawn. "
            f"It broke {harm['broken']} answers and fixed 0 from {minute} UTC."
        )
        assert paged_at - began_at <= MOST_SECONDS_TO_PAGE

        newcomer = Application([processes.serve("--log-dir", "empty-disk", env=env)])
        assert {newcomer.ask(0, quoting_french, "en").reason for _ in range(30)} == {"unmeasured"}
        print("A fourth replica, with an empty disk, never applied the gate.")

        # Alertmanager would send any further page at its next group_interval.
        time.sleep(max(paged_at + 75 - time.monotonic(), 0))
        assert query(prometheus, f"sum(oracle_sidecar_gate_withdrawn) == {REPLICAS + 1}")
        assert len(received) == 1
        assert broken_or_firing(prometheus) == ["OracleGateWithdrawn"]
