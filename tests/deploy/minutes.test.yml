rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 15s
group_eval_order: [oracle-sidecar-rates, oracle-sidecar]

tests:
  - name: a retired pin pages after a minute, and resolves once it is back
    interval: 15s
    input_series:
      - series: 'oracle_sidecar_pin_retired{oracle="jev", pin="jev-1"}'
        values: 0x3 1x19 0x20
    alert_rule_test:
      - { eval_time: 1m45s, alertname: OraclePinRetired }
      - eval_time: 2m
        alertname: OraclePinRetired
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, pin: jev-1 }
            exp_annotations:
              summary: "Oracle jev no longer serves jev-1. No fallback is seen to cover for it. Move on with `sidecar migrate`."
              runbook: docs/runbook.md#oraclepinretired
      - { eval_time: 7m30s, alertname: OraclePinRetired }

  - name: an error before the first scrape, and then an open breaker that stops the errors
    interval: 15s
    input_series:
      - series: 'oracle_sidecar_pin_retired{oracle="jev", pin="jev-1"}'
        values: 1x40
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="pin_retired"}'
        values: 5x40
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="circuit_open"}'
        values: 0+15x40
      - series: 'oracle_sidecar_breaker_state{oracle="jev"}'
        values: 2x40
    alert_rule_test:
      - eval_time: 1m
        alertname: OraclePinRetired
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, pin: jev-1 }
            exp_annotations:
              summary: "Oracle jev no longer serves jev-1. No fallback is seen to cover for it. Move on with `sidecar migrate`."
              runbook: docs/runbook.md#oraclepinretired
      - eval_time: 10m
        alertname: OraclePinRetired
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, pin: jev-1 }
            exp_annotations:
              summary: "Oracle jev no longer serves jev-1. No fallback is seen to cover for it. Move on with `sidecar migrate`."
              runbook: docs/runbook.md#oraclepinretired
      - { eval_time: 10m, alertname: OracleFailingOpen }

  - name: a restart does not resolve the page
    interval: 15s
    input_series:
      - series: 'oracle_sidecar_pin_retired{oracle="jev", pin="jev-1"}'
        values: 1x11 stale _ 0 1x20
    alert_rule_test:
      - eval_time: 3m15s
        alertname: OraclePinRetired
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, pin: jev-1 }
            exp_annotations:
              summary: "Oracle jev no longer serves jev-1. No fallback is seen to cover for it. Move on with `sidecar migrate`."
              runbook: docs/runbook.md#oraclepinretired
      - eval_time: 3m30s
        alertname: OraclePinRetired
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, pin: jev-1 }
            exp_annotations:
              summary: "Oracle jev no longer serves jev-1. No fallback is seen to cover for it. Move on with `sidecar migrate`."
              runbook: docs/runbook.md#oraclepinretired
      - eval_time: 4m30s
        alertname: OraclePinRetired
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, pin: jev-1 }
            exp_annotations:
              summary: "Oracle jev no longer serves jev-1. No fallback is seen to cover for it. Move on with `sidecar migrate`."
              runbook: docs/runbook.md#oraclepinretired

  - name: with no pin the page still says what happened
    interval: 15s
    input_series:
      - series: 'oracle_sidecar_pin_retired{oracle="jev"}'
        values: 1x8
    alert_rule_test:
      - eval_time: 2m
        alertname: OraclePinRetired
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev }
            exp_annotations:
              summary: "Oracle jev no longer serves a model that callers ask for. No fallback is seen to cover for it."
              runbook: docs/runbook.md#oraclepinretired

  - name: a single passing blip of everything wakes nobody
    interval: 15s
    input_series:
      - series: 'oracle_sidecar_pin_retired{oracle="jev", pin="jev-1"}'
        values: 0x3 1 1 0x80
      - series: 'oracle_sidecar_credential_fault{oracle="jev", reason="auth"}'
        values: 0x3 1 1 0x80
      - series: 'oracle_sidecar_model_drift{oracle="jev"}'
        values: 0x3 1 0x80
      - series: 'oracle_sidecar_gate_unfit{oracle="jev", decision="queue"}'
        values: 0x3 1 0x80
      - series: 'oracle_sidecar_log_failures_total'
        values: 0x3 1x80
      - series: 'up{job="oracle-sidecar", instance="a"}'
        values: 1x3 0 0 1x80
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="timeout"}'
        values: 0x3 1x80
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="agreed"}'
        values: 0x80
    alert_rule_test:
      - { eval_time: 1m30s, alertname: OraclePinRetired }
      - { eval_time: 2m, alertname: OraclePinRetired }
      - { eval_time: 3m, alertname: OracleCredentialFault }
      - { eval_time: 3m, alertname: OracleSidecarDown }
      - { eval_time: 6m, alertname: OracleModelDrift }
      - { eval_time: 6m, alertname: OracleFailingOpen }
      - { eval_time: 6m, alertname: OracleLogWritesFailing }
      - { eval_time: 11m, alertname: OracleGateUnfit }

  - name: a key that is missing, with no traffic at all
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_credential_fault{oracle="jev", reason="unconfigured"}'
        values: 1x5
      - series: 'oracle_sidecar_credential_fault{oracle="jev", reason="quota"}'
        values: 0x5
    alert_rule_test:
      - eval_time: 2m
        alertname: OracleCredentialFault
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, reason: unconfigured }
            exp_annotations:
              summary: "The key for oracle jev does not work: unconfigured."
              runbook: docs/runbook.md#oraclecredentialfault

  - name: an open breaker pages as failing open, through a restart that resets the counters
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="circuit_open"}'
        values: 0+30x5 30+30x14
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="agreed"}'
        values: 0+30x5 30+30x14
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="precondition"}'
        values: 0+900x20
    alert_rule_test:
      - { eval_time: 4m, alertname: OracleFailingOpen }
      - eval_time: 8m
        alertname: OracleFailingOpen
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev }
            exp_annotations:
              summary: "50% of consults get no answer from oracle jev."
              runbook: docs/runbook.md#oraclefailingopen

  - name: a fallback that covers for an oracle gives a ticket and no page
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_legs_total{oracle="jev", decision="queue", reason="timeout"}'
        values: 0+10x40
      - series: 'oracle_sidecar_legs_total{oracle="jev", decision="queue", reason="agreed"}'
        values: 0+10x40
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="timeout"}'
        values: 0x40
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="agreed"}'
        values: 0+10x40
    alert_rule_test:
      - { eval_time: 20m, alertname: OracleDegraded }
      - { eval_time: 35m, alertname: OracleFailingOpen }
      - eval_time: 35m
        alertname: OracleDegraded
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: jev }
            exp_annotations:
              summary: "50% of calls to oracle jev failed in the last hour."
              runbook: docs/runbook.md#oracledegraded

  - name: a few failures among many answers are normal
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="timeout"}'
        values: 0+2x40
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="below_threshold"}'
        values: 0+98x40
      - series: 'oracle_sidecar_legs_total{oracle="jev", decision="queue", reason="timeout"}'
        values: 0+2x40
      - series: 'oracle_sidecar_legs_total{oracle="jev", decision="queue", reason="below_threshold"}'
        values: 0+98x40
    alert_rule_test:
      - { eval_time: 40m, alertname: OracleDegraded }
      - { eval_time: 40m, alertname: OracleFailingOpen }

  - name: drift pages even when only every other reply shows it
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_model_drift{oracle="jev"}'
        values: 1 0 1 0 1 0 1 0 1 0
    alert_rule_test:
      - eval_time: 6m
        alertname: OracleModelDrift
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev }
            exp_annotations:
              summary: "Oracle jev answers from another model than the pinned or measured one."
              runbook: docs/runbook.md#oraclemodeldrift

  - name: only a retirement within thirty days is a ticket
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_pin_retirement_timestamp_seconds{oracle="jev", pin="jev-1", instance="a"}'
        values: 864000x15
      - series: 'oracle_sidecar_pin_retirement_timestamp_seconds{oracle="jev", pin="jev-1", instance="b"}'
        values: 0x15
      - series: 'oracle_sidecar_pin_retirement_timestamp_seconds{oracle="far", pin="far-1"}'
        values: 8640000x15
    alert_rule_test:
      - { eval_time: 5m, alertname: OraclePinRetiringSoon }
      - eval_time: 11m
        alertname: OraclePinRetiringSoon
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: jev, pin: jev-1 }
            exp_annotations:
              summary: "Oracle jev will retire jev-1 on 1970-01-11 00:00:00 +0000 UTC. Move on with `sidecar migrate`."
              runbook: docs/runbook.md#oraclepinretiringsoon

  - name: a gate that no longer fits
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_gate_unfit{oracle="jev", decision="queue"}'
        values: 1x15
    alert_rule_test:
      - eval_time: 11m
        alertname: OracleGateUnfit
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: jev, decision: queue }
            exp_annotations:
              summary: "The gate of queue no longer fits, so oracle jev overrides nothing."
              runbook: docs/runbook.md#oraclegateunfit

  - name: one replica down is a ticket, and all of them a page
    interval: 1m
    input_series:
      - series: 'up{job="oracle-sidecar", instance="a"}'
        values: 1 0x30
      - series: 'up{job="oracle-sidecar", instance="b"}'
        values: 1x20 0x10
    alert_rule_test:
      - { eval_time: 5m, alertname: OracleSidecarReplicaDown }
      - { eval_time: 18m, alertname: OracleSidecarDown }
      - eval_time: 18m
        alertname: OracleSidecarReplicaDown
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: "1 sidecars cannot be scraped, or keep going down."
              runbook: docs/runbook.md#oraclesidecarreplicadown
      - { eval_time: 24m, alertname: OracleSidecarReplicaDown }
      - eval_time: 24m
        alertname: OracleSidecarDown
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: "No sidecar can be scraped, so no other alert can fire."
              runbook: docs/runbook.md#oraclesidecardown

  - name: a job that has vanished pages too
    interval: 1m
    input_series:
      - series: 'up{job="oracle-sidecar", instance="a"}'
        values: 1x2 stale
    alert_rule_test:
      - eval_time: 6m
        alertname: OracleSidecarDown
        exp_alerts:
          - exp_labels: { severity: page, job: oracle-sidecar }
            exp_annotations:
              summary: "No sidecar can be scraped, so no other alert can fire."
              runbook: docs/runbook.md#oraclesidecardown

  - name: a namespace whose targets vanish is named, while another's stay
    interval: 1m
    input_series:
      - series: 'up{job="oracle-sidecar", namespace="shop", instance="a"}'
        values: 1x2 stale
      - series: 'up{job="oracle-sidecar", namespace="mail", instance="b"}'
        values: 1x60
    alert_rule_test:
      - { eval_time: 4m, alertname: OracleSidecarDown }
      - eval_time: 60m
        alertname: OracleSidecarDown
        exp_alerts:
          - exp_labels: { severity: page, namespace: shop }
            exp_annotations:
              summary: "No sidecar in shop can be scraped, so no other alert can fire."
              runbook: docs/runbook.md#oraclesidecardown

  - name: a replica whose probes fail while another gets answers, until it gets one too
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_probe_failing{oracle="jev", instance="a"}'
        values: 0 1x20 0x10
      - series: 'oracle_sidecar_legs_total{oracle="jev", instance="b", reason="agreed"}'
        values: 0+1x30
    alert_rule_test:
      - { eval_time: 10m, alertname: OracleReplicaFailing }
      - eval_time: 18m
        alertname: OracleReplicaFailing
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: jev }
            exp_annotations:
              summary: "1 sidecars get no answer from oracle jev, while others do."
              runbook: docs/runbook.md#oraclereplicafailing
      - { eval_time: 28m, alertname: OracleReplicaFailing }

  - name: a lasting share of busy requests is a ticket; a burst, a rare one and a caller's mistakes are not
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_rejected_total{namespace="lasting", cause="busy"}'
        values: 0+10x20
      - series: 'oracle_sidecar_consults_total{namespace="lasting", oracle="jev", reason="agreed"}'
        values: 0+90x20
      - series: 'oracle_sidecar_rejected_total{namespace="burst", cause="busy"}'
        values: 0 500x20
      - series: 'oracle_sidecar_rejected_total{namespace="rare", cause="busy"}'
        values: 0+1x20
      - series: 'oracle_sidecar_rejected_total{namespace="rare", cause="bad_json"}'
        values: 0+500x20
      - series: 'oracle_sidecar_consults_total{namespace="rare", oracle="jev", reason="agreed"}'
        values: 0+900x20
    alert_rule_test:
      - { eval_time: 10m, alertname: OracleSidecarBusy }
      - eval_time: 17m
        alertname: OracleSidecarBusy
        exp_alerts:
          - exp_labels: { severity: ticket, namespace: lasting }
            exp_annotations:
              summary: "10% of requests get 503, because max_buffered_mb stays full."
              runbook: docs/runbook.md#oraclesidecarbusy

  - name: one lost record is a ticket for an hour, even if it came before the first scrape
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_log_lost_records_total{instance="long-running"}'
        values: 0x69 1x70
      - series: 'oracle_sidecar_log_lost_records_total{instance="new"}'
        values: _x70 207x70
      - series: 'oracle_sidecar_log_lost_records_total{instance="sound"}'
        values: 0x140
    alert_rule_test:
      - { eval_time: 69m, alertname: OracleLogRecordsLost }
      - { eval_time: 76m, alertname: OracleLogWritesFailing }
      - eval_time: 77m
        alertname: OracleLogRecordsLost
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: "2 sidecars lost records of their log within the last hour."
              runbook: docs/runbook.md#oraclelogrecordslost
      - { eval_time: 132m, alertname: OracleLogRecordsLost }

  - name: a log that failed before the first scrape, or that fails now and then
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_log_failing{instance="a"}'
        values: 1x10
      - series: 'oracle_sidecar_log_failures_total{instance="a"}'
        values: 1x10
      - series: 'oracle_sidecar_log_failures_total{instance="b"}'
        values: 0+1x10
    alert_rule_test:
      - eval_time: 7m
        alertname: OracleLogWritesFailing
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: "2 sidecars cannot write their log, so records are being lost."
              runbook: docs/runbook.md#oraclelogwritesfailing

  - name: the archive falls behind, and catches up
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_archive_backlog_age_seconds'
        values: 0+60x40 0x5
    alert_rule_test:
      - { eval_time: 30m, alertname: OracleArchiveBacklog }
      - eval_time: 40m
        alertname: OracleArchiveBacklog
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: "A log segment has waited 40m 0s for the archive."
              runbook: docs/runbook.md#oraclearchivebacklog
      - { eval_time: 42m, alertname: OracleArchiveBacklog }

  - name: nobody removes old inputs from the archive, while a new pod catches up on its own disk
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_inputs_overdue{pod="a", place="archive"}'
        values: 1x65 0x5
      - series: 'oracle_sidecar_inputs_overdue{pod="a", place="dir"}'
        values: 1x20 0x50
    alert_rule_test:
      - { eval_time: 50m, alertname: OracleInputsOverdue }
      - eval_time: 61m
        alertname: OracleInputsOverdue
        exp_alerts:
          - exp_labels: { severity: ticket, place: archive }
            exp_annotations:
              summary: "Inputs in log.archive may have outlasted log.keep_inputs_days."
              runbook: docs/runbook.md#oracleinputsoverdue
      - { eval_time: 67m, alertname: OracleInputsOverdue }

  - name: the kill switch is left on
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_disabled'
        values: 1x65
    alert_rule_test:
      - { eval_time: 50m, alertname: OracleKillSwitchOn }
      - eval_time: 61m
        alertname: OracleKillSwitchOn
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: "SIDECAR_DISABLED has been on for an hour."
              runbook: docs/runbook.md#oraclekillswitchon

  - name: a bad file stays on disk
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_config_reload_failing'
        values: 0 1x8 0x3
    alert_rule_test:
      - eval_time: 7m
        alertname: OracleReloadFailing
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: "The configuration on disk was refused, and the sidecar may not start again with it."
              runbook: docs/runbook.md#oraclereloadfailing
      - { eval_time: 11m, alertname: OracleReloadFailing }

  - name: a single internal error is a ticket for an hour
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_last_internal_error_timestamp_seconds'
        values: 0x4 290x70
    alert_rule_test:
      - { eval_time: 4m, alertname: OracleInternalErrors }
      - eval_time: 6m
        alertname: OracleInternalErrors
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: "The sidecar met a bug of its own within the last hour, and failed open."
              runbook: docs/runbook.md#oracleinternalerrors
      - { eval_time: 66m, alertname: OracleInternalErrors }

  - name: an oracle that rejects nearly all requests is a ticket
    interval: 15s
    input_series:
      - series: 'oracle_sidecar_misunderstanding{oracle="jev"}'
        values: 1x59 0x40
    alert_rule_test:
      - { eval_time: 9m, alertname: OracleMisunderstanding }
      - eval_time: 10m
        alertname: OracleMisunderstanding
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: jev }
            exp_annotations:
              summary: "Oracle jev rejects nearly all requests, or its replies cannot be read. /status has its words."
              runbook: docs/runbook.md#oraclemisunderstanding
      - { eval_time: 24m, alertname: OracleMisunderstanding }

  - name: a retired pin pages though a decision's fallback covers for it
    interval: 15s
    input_series:
      - series: 'oracle_sidecar_pin_retired{oracle="jev", pin="jev-1"}'
        values: 1x8
      - series: 'oracle_sidecar_legs_total{oracle="jev", decision="queue", reason="pin_retired"}'
        values: 0+15x8
      - series: 'oracle_sidecar_consults_total{oracle="next", decision="queue", reason="agreed"}'
        values: 0+15x8
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="timeout"}'
        values: 0+0x8
    alert_rule_test:
      - eval_time: 1m30s
        alertname: OraclePinRetired
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, pin: jev-1 }
            exp_annotations:
              summary: "Oracle jev no longer serves jev-1. A fallback covers for it. Move on with `sidecar migrate`."
              runbook: docs/runbook.md#oraclepinretired

  - name: a retired pin pages though a drop-in fallback covers for it
    interval: 15s
    input_series:
      - series: 'oracle_sidecar_pin_retired{oracle="jev", pin="jev-1"}'
        values: 1x8
      - series: 'oracle_sidecar_legs_total{oracle="jev", decision="", reason="pin_retired"}'
        values: 0+15x8
      - series: 'oracle_sidecar_consults_total{oracle="next", decision="", reason="answered"}'
        values: 0+15x8
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="", reason="timeout"}'
        values: 0+0x8
    alert_rule_test:
      - eval_time: 1m30s
        alertname: OraclePinRetired
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, pin: jev-1 }
            exp_annotations:
              summary: "Oracle jev no longer serves jev-1. A fallback covers for it. Move on with `sidecar migrate`."
              runbook: docs/runbook.md#oraclepinretired

  - name: a fallback that fails too is no cover
    interval: 15s
    input_series:
      - series: 'oracle_sidecar_pin_retired{oracle="jev", pin="jev-1"}'
        values: 1x8
      - series: 'oracle_sidecar_legs_total{oracle="jev", decision="", reason="pin_retired"}'
        values: 0+15x8
      - series: 'oracle_sidecar_consults_total{oracle="next", decision="", reason="answered"}'
        values: 0+0x8
      - series: 'oracle_sidecar_consults_total{oracle="next", decision="", reason="timeout"}'
        values: 0+15x8
    alert_rule_test:
      - eval_time: 1m30s
        alertname: OraclePinRetired
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, pin: jev-1 }
            exp_annotations:
              summary: "Oracle jev no longer serves jev-1. No fallback is seen to cover for it. Move on with `sidecar migrate`."
              runbook: docs/runbook.md#oraclepinretired

  - name: a fallback on one route only is no cover
    interval: 15s
    input_series:
      - series: 'oracle_sidecar_pin_retired{oracle="jev", pin="jev-1"}'
        values: 1x8
      - series: 'oracle_sidecar_legs_total{oracle="jev", decision="queue", reason="pin_retired"}'
        values: 0+15x8
      - series: 'oracle_sidecar_consults_total{oracle="next", decision="queue", reason="agreed"}'
        values: 0+15x8
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="timeout"}'
        values: 0+0x8
      - series: 'oracle_sidecar_legs_total{oracle="jev", decision="", reason="pin_retired"}'
        values: 0+1x8
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="", reason="pin_retired"}'
        values: 0+1x8
    alert_rule_test:
      - eval_time: 1m30s
        alertname: OraclePinRetired
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, pin: jev-1 }
            exp_annotations:
              summary: "Oracle jev no longer serves jev-1. No fallback is seen to cover for it. Move on with `sidecar migrate`."
              runbook: docs/runbook.md#oraclepinretired

  - name: a changed model is one ticket, through a restart
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_model_changed{oracle="jev", instance="a"}'
        values: 0 0 1 1 0x5
      - series: 'oracle_sidecar_model_changed{oracle="jev", instance="b"}'
        values: 0 0 0 1 0x5
    alert_rule_test:
      - { eval_time: 1m, alertname: OracleModelChanged }
      - eval_time: 8m
        alertname: OracleModelChanged
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: jev }
            exp_annotations:
              summary: "Oracle jev has no firm pin, and another model has begun to answer."
              runbook: docs/runbook.md#oraclemodelchanged

  - name: a mirror that keeps failing is a ticket and no page, and one that fails now and then is neither
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_mirrors_total{oracle="next", reason="timeout"}'
        values: 0+5x35
      - series: 'oracle_sidecar_probe_failing{oracle="next"}'
        values: 1x35
      - series: 'oracle_sidecar_mirrors_total{oracle="other", reason="timeout"}'
        values: 0+1x35
      - series: 'oracle_sidecar_mirrors_total{oracle="other", reason="shadow"}'
        values: 0+9x35
    alert_rule_test:
      - { eval_time: 25m, alertname: OracleMirrorFailing }
      - { eval_time: 35m, alertname: OracleFailingOpen }
      - eval_time: 35m
        alertname: OracleMirrorFailing
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: next }
            exp_annotations:
              summary: "100% of the consults mirrored to oracle next get no answer."
              runbook: docs/runbook.md#oraclemirrorfailing

  - name: a budget raises a ticket at 80%, pages once when it is used up, and resolves at midnight
    interval: 15s
    input_series:
      - series: 'oracle_sidecar_budget_cap{oracle="jev", unit="money"}'
        values: 20x120
      - series: 'oracle_sidecar_budget_used{oracle="jev", unit="money"}'
        values: 15.9x19 16x19 20x39 0x40
      - series: 'oracle_sidecar_budget_exhausted{oracle="jev"}'
        values: 0x39 1 1 0 1 1 1 0 1x32 0x40
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="over_budget"}'
        values: 0x39 0+15x39 600x40
    alert_rule_test:
      - { eval_time: 4m45s, alertname: OracleBudgetNearlyUsed }
      - eval_time: 6m
        alertname: OracleBudgetNearlyUsed
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: jev }
            exp_annotations:
              summary: "Oracle jev has used most of today's budget, so its mirrors and backfills have stopped."
              runbook: docs/runbook.md#oraclebudgetnearlyused
      - { eval_time: 10m, alertname: OracleBudgetExhausted }
      - eval_time: 12m30s
        alertname: OracleBudgetExhausted
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev }
            exp_annotations:
              summary: "Oracle jev is no longer asked, because today's budget is used up. `sidecar status` says what spent it."
              runbook: docs/runbook.md#oraclebudgetexhausted
      - { eval_time: 19m, alertname: OracleFailingOpen }
      - { eval_time: 25m, alertname: OracleFailingOpen }
      - { eval_time: 25m, alertname: OracleBudgetExhausted }

  - name: a budget's store that is down is a ticket, and a page once the lease has run out
    interval: 15s
    input_series:
      - series: 'oracle_sidecar_budget_store_failing{oracle="jev"}'
        values: 0x3 1x60
      - series: 'oracle_sidecar_budget_exhausted{oracle="jev"}'
        values: 0x23 1x40
    alert_rule_test:
      - { eval_time: 2m, alertname: OracleBudgetStoreFailing }
      - eval_time: 4m
        alertname: OracleBudgetStoreFailing
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: jev }
            exp_annotations:
              summary: "1 sidecars cannot renew their lease on the budget of oracle jev, and stop at its end."
              runbook: docs/runbook.md#oraclebudgetstorefailing
      - { eval_time: 5m, alertname: OracleBudgetExhausted }
      - eval_time: 9m
        alertname: OracleBudgetExhausted
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev }
            exp_annotations:
              summary: "Oracle jev is no longer asked, because the store of its budget is down."
              runbook: docs/runbook.md#oraclebudgetexhausted
