rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 4m
group_eval_order: [oracle-sidecar-rates, oracle-sidecar]

tests:
  - name: a decision falls silent after a day; those that go on, were never used or were turned off do not alert
    interval: 2m
    input_series:
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="agreed"}'
        values: 0+2x750 1500x1200
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="precondition"}'
        values: 0+2x1950
      - series: 'oracle_sidecar_decision_mode{decision="queue", mode="enforce"}'
        values: 1x1950
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="busy", reason="agreed"}'
        values: 0+2x1950
      - series: 'oracle_sidecar_decision_mode{decision="busy", mode="shadow"}'
        values: 1x1950
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="unused", reason="agreed"}'
        values: 0x1950
      - series: 'oracle_sidecar_decision_mode{decision="unused", mode="shadow"}'
        values: 1x1950
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="off", reason="agreed"}'
        values: 0+2x750 1500x1200
      - series: 'oracle_sidecar_decision_mode{decision="off", mode="shadow"}'
        values: 1x750 0x1200
    alert_rule_test:
      - { eval_time: 26h, alertname: OracleDecisionSilent }
      - eval_time: 28h
        alertname: OracleDecisionSilent
        exp_alerts:
          - exp_labels: { severity: ticket, decision: queue }
            exp_annotations:
              summary: "queue used to be consulted, and no longer is."
              runbook: docs/runbook.md#oracledecisionsilent
      - eval_time: 60h
        alertname: OracleDecisionSilent
        exp_alerts:
          - exp_labels: { severity: ticket, decision: queue }
            exp_annotations:
              summary: "queue used to be consulted, and no longer is."
              runbook: docs/runbook.md#oracledecisionsilent

  - name: drop-in traffic that stops is named by its oracle
    interval: 2m
    input_series:
      - series: 'oracle_sidecar_consults_total{oracle="jev", reason="answered"}'
        values: 0+2x750 1500x120
      - series: 'oracle_sidecar_deadline_seconds{oracle="jev"}'
        values: 2x870
    alert_rule_test:
      - eval_time: 28h
        alertname: OracleDecisionSilent
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: jev }
            exp_annotations:
              summary: "jev used to be consulted, and no longer is."
              runbook: docs/runbook.md#oracledecisionsilent

  - name: outcomes stop while consults go on; a deployment that never had any stays quiet
    interval: 2m
    input_series:
      - series: 'oracle_sidecar_outcomes_total{namespace="a"}'
        values: 0+1x60 60x2300
      - series: 'oracle_sidecar_consults_total{namespace="a", oracle="jev", reason="agreed"}'
        values: 0+2x2360
      - series: 'oracle_sidecar_outcomes_total{namespace="b"}'
        values: 0x2360
      - series: 'oracle_sidecar_consults_total{namespace="b", oracle="jev", reason="agreed"}'
        values: 0+2x2360
    alert_rule_test:
      - { eval_time: 60h, alertname: OracleOutcomesStopped }
      - eval_time: 76h
        alertname: OracleOutcomesStopped
        exp_alerts:
          - exp_labels: { severity: ticket, namespace: a }
            exp_annotations:
              summary: "Consults go on, but no outcome has arrived for three days."
              runbook: docs/runbook.md#oracleoutcomesstopped
