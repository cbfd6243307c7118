import json
import subprocess
import urllib.request

import pytest

from tests.support.harness import DEAD_URL
from tests.support.monitoring import ALERTMANAGER, get_json, start_alertmanager
from tests.support.processes import wait_until
from tests.support.shared import program


def amtool(*arguments):
    return subprocess.run([program("amtool"), *arguments], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("severity", ["page", "ticket"])
def test_each_severity_has_its_receiver(severity):
    assert "SUCCESS" in amtool("check-config", ALERTMANAGER)
    assert (
        amtool("config", "routes", "test", f"--config.file={ALERTMANAGER}", f"severity={severity}").strip() == severity
    )


def test_a_cause_inhibits_its_consequences_and_nothing_else(processes):
    url = start_alertmanager(processes, webhook=DEAD_URL.removeprefix("http://"))
    causes = [
        {"alertname": "OraclePinRetired", "oracle": "jev"},
        {"alertname": "OracleFailingOpen", "oracle": "another"},
        {"alertname": "OracleReplicaFailing", "oracle": "a third"},
        {"alertname": "OracleSidecarDown", "namespace": "elsewhere"},
        {"alertname": "OracleLogWritesFailing", "namespace": "full"},
        {"alertname": "OracleLogRecordsLost", "namespace": "mended"},
        {"alertname": "OracleGateWithdrawn", "namespace": "elsewhere"},
        {"alertname": "OracleOutcomesStopped", "namespace": "ungraded"},
        {"alertname": "OracleWatcherStopped", "namespace": "ungraded"},
        {"alertname": "OracleArchiveBacklog", "namespace": "unarchived"},
        {"alertname": "OracleWithdrawalsUnreadable", "namespace": "unarchived"},
    ]
    consequences = [
        {"alertname": "OracleFailingOpen", "oracle": "jev"},
        {"alertname": "OraclePinRetiringSoon", "oracle": "jev"},
        {"alertname": "OracleMirrorFailing", "oracle": "jev"},
        {"alertname": "OracleReplicaFailing", "oracle": "jev"},
        {"alertname": "OracleReplicaFailing", "oracle": "another"},
        {"alertname": "OracleMisunderstanding", "oracle": "another"},
        {"alertname": "OracleDegraded", "oracle": "a third"},
        {"alertname": "OracleDecisionSilent", "namespace": "elsewhere"},
        {"alertname": "OracleLogRecordsLost", "namespace": "full"},
        {"alertname": "OracleGateBlind", "namespace": "ungraded"},
        {"alertname": "OracleWatcherBehind", "namespace": "unarchived"},
    ]
    body = json.dumps([{"labels": labels} for labels in causes + consequences]).encode()
    urllib.request.urlopen(
        urllib.request.Request(f"{url}/api/v2/alerts", body, {"Content-Type": "application/json"})
    ).close()

    def only_causes_are_active():
        active = [alert["labels"] for alert in get_json(f"{url}/api/v2/alerts?inhibited=false")]
        return [labels for labels in causes + consequences if labels in active] == causes

    wait_until(only_causes_are_active, 10, "the inhibitions")
