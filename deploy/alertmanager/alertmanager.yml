route:
  receiver: ticket
  # One notification for a kind of trouble, however many oracles or decisions it touches.
  group_by: [alertname, namespace]
  # Long enough for the page that explains a ticket to arrive and inhibit it.
  group_wait: 2m
  group_interval: 10m
  repeat_interval: 24h
  routes:
    - matchers: [severity="page"]
      receiver: page
      group_wait: 10s
      group_interval: 1m
      repeat_interval: 4h

receivers:
  # Put your own addresses here. To page through PagerDuty, route pages to `pagerduty` above.
  - name: page
    webhook_configs:
      - url: http://127.0.0.1:5001/page
        send_resolved: true
  - name: ticket
    webhook_configs:
      - url: http://127.0.0.1:5001/ticket
        send_resolved: true
  - name: pagerduty
    pagerduty_configs:
      - routing_key_file: /etc/alertmanager/secrets/pagerduty-routing-key
        description: "{{ range .Alerts.Firing }}{{ .Annotations.summary }} {{ end }}"
        severity: critical
        links:
          - href: "{{ .CommonAnnotations.runbook }}"
            text: Who is affected, and whether it can wait

# A cause silences its consequences.
inhibit_rules:
  - source_matchers: [alertname=~"OraclePinRetired|OracleCredentialFault"]
    target_matchers:
      - alertname=~"OracleFailingOpen|OracleDegraded|OracleReplicaFailing|OracleModelDrift|OraclePinRetiringSoon"
    equal: [namespace, oracle]
  - source_matchers: [alertname="OracleBudgetExhausted"]
    target_matchers: [alertname=~"Oracle(BudgetNearlyUsed|BudgetStoreFailing|FailingOpen|Degraded|ReplicaFailing|MirrorFailing)"]
    equal: [namespace, oracle]
  - source_matchers: [alertname="OracleBudgetNearlyUsed"]
    target_matchers: [alertname="OracleMirrorFailing"]
    equal: [namespace, oracle]
  - source_matchers: [alertname="OracleFailingOpen"]
    target_matchers: [alertname=~"OracleDegraded|OracleReplicaFailing|OracleMisunderstanding"]
    equal: [namespace, oracle]
  - source_matchers: [alertname=~"OracleReplicaFailing|OracleMisunderstanding|OracleQuestionFailing"]
    target_matchers: [alertname="OracleDegraded"]
    equal: [namespace, oracle]
  - source_matchers: [alertname=~"OraclePinRetired|OracleCredentialFault|OracleFailingOpen|OracleDegraded"]
    target_matchers: [alertname="OracleMirrorFailing"]
    equal: [namespace, oracle]
  - source_matchers: [alertname="OracleModelDrift"]
    target_matchers: [alertname="OracleGateUnfit"]
    equal: [namespace, oracle]
  - source_matchers: [alertname="OracleKillSwitchOn"]
    target_matchers: [alertname=~"OracleDecisionSilent|OracleOutcomesStopped"]
    equal: [namespace]
  - source_matchers: [alertname="OracleLogWritesFailing"]
    target_matchers: [alertname=~"OracleLogRecordsLost|OracleOutcomesStopped|OracleArchiveBacklog"]
    equal: [namespace]
  - source_matchers: [alertname=~"OracleOutcomesStopped|OracleLogWritesFailing|OracleWatcherStopped|OracleWatcherBehind"]
    target_matchers: [alertname="OracleGateBlind"]
    equal: [namespace]
  - source_matchers: [alertname=~"OracleArchiveBacklog|OracleLogWritesFailing"]
    target_matchers: [alertname="OracleWatcherBehind"]
    equal: [namespace]
  # Harm is no consequence: sidecars that cannot be scraped may still apply a gate.
  - source_matchers: [alertname="OracleSidecarDown"]
    target_matchers: [alertname=~"Oracle.+", alertname!~"OracleSidecarDown|OracleGateWithdrawn"]
    equal: [namespace]
