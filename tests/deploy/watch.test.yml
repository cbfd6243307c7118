rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
group_eval_order: [oracle-sidecar-rates, oracle-sidecar]

tests:
  - name: a withdrawal pages with its own figures, or says that its file cannot be read, until the gate is replaced
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_gate_withdrawn{job="oracle-sidecar", oracle="jev", decision="queue", namespace="a"}'
        values: 0x1 1x20 0x20
      - series: 'oracle_sidecar_gate_harm_broken{job="oracle-sidecar", oracle="jev", decision="queue", namespace="a"}'
        values: 0x1 23x20 0x20
      - series: 'oracle_sidecar_gate_harm_fixed{job="oracle-sidecar", oracle="jev", decision="queue", namespace="a"}'
        values: 0x1 2x20 0x20
      - series: 'oracle_sidecar_gate_harm_began_timestamp_seconds{job="oracle-sidecar", oracle="jev", decision="queue", namespace="a"}'
        values: 0x1 1767323040x20 0x20
      - series: 'oracle_sidecar_gate_withdrawn{job="oracle-sidecar", oracle="jev", decision="queue", namespace="b"}'
        values: 0x1 1x20 0x20
      - series: 'oracle_sidecar_gate_harm_broken{job="oracle-sidecar", oracle="jev", decision="queue", namespace="b"}'
        values: 0x1 0x20 0x20
      - series: 'oracle_sidecar_gate_harm_fixed{job="oracle-sidecar", oracle="jev", decision="queue", namespace="b"}'
        values: 0x1 0x20 0x20
      - series: 'oracle_sidecar_gate_harm_began_timestamp_seconds{job="oracle-sidecar", oracle="jev", decision="queue", namespace="b"}'
        values: 0x1 0x20 0x20
    alert_rule_test:
      - { eval_time: 1m, alertname: OracleGateWithdrawn }
      - eval_time: 2m
        alertname: OracleGateWithdrawn
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, decision: queue, namespace: a }
            exp_annotations:
              summary: "The gate of queue (oracle jev) was withdrawn. It broke 23 answers and fixed 2 from 2026-01-02 03:04 UTC."
              runbook: docs/runbook.md#oraclegatewithdrawn
          - exp_labels: { severity: page, oracle: jev, decision: queue, namespace: b }
            exp_annotations:
              summary: "The gate of queue (oracle jev) was withdrawn. The withdrawal's file cannot be read, so the counts are not known."
              runbook: docs/runbook.md#oraclegatewithdrawn
      - { eval_time: 29m, alertname: OracleGateWithdrawn }

  - name: a withdrawal that is not stored says so, but not while every sidecar has it anyway
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_gate_withdrawn{job="oracle-sidecar-watch", oracle="jev", decision="queue"}'
        values: 0x1 1x20 0x20
      - series: 'oracle_sidecar_gate_harm_broken{job="oracle-sidecar-watch", oracle="jev", decision="queue"}'
        values: 0x1 23x20 0x20
      - series: 'oracle_sidecar_gate_harm_fixed{job="oracle-sidecar-watch", oracle="jev", decision="queue"}'
        values: 0x1 2x20 0x20
      - series: 'oracle_sidecar_gate_harm_began_timestamp_seconds{job="oracle-sidecar-watch", oracle="jev", decision="queue"}'
        values: 0x1 1767323040x20 0x20
      - series: 'oracle_sidecar_watch_unstored{job="oracle-sidecar-watch", oracle="jev", decision="queue"}'
        values: 0x1 1x4 0x4 1x4
      - series: 'oracle_sidecar_gate_withdrawn{job="oracle-sidecar", oracle="jev", decision="queue"}'
        values: 0x6 1x10
    alert_rule_test:
      - eval_time: 3m
        alertname: OracleGateWithdrawn
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, decision: queue }
            exp_annotations:
              summary: "The gate of queue (oracle jev) does harm and MAY STILL BE APPLIED, because its withdrawal is not stored. It broke 23 answers and fixed 2 from 2026-01-02 03:04 UTC."
              runbook: docs/runbook.md#oraclegatewithdrawn
      - eval_time: 8m
        alertname: OracleGateWithdrawn
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, decision: queue }
            exp_annotations:
              summary: "The gate of queue (oracle jev) was withdrawn. It broke 23 answers and fixed 2 from 2026-01-02 03:04 UTC."
              runbook: docs/runbook.md#oraclegatewithdrawn
      - eval_time: 14m
        alertname: OracleGateWithdrawn
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, decision: queue }
            exp_annotations:
              summary: "The gate of queue (oracle jev) was withdrawn. It broke 23 answers and fixed 2 from 2026-01-02 03:04 UTC."
              runbook: docs/runbook.md#oraclegatewithdrawn

  - name: a blind gate is a ticket, unless its first outcomes are not yet due, its log is unread, or it is withdrawn
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_watch_blind{oracle="jev", decision="overdue"}'
        values: 1x40
      - series: 'oracle_sidecar_watch_blindness{oracle="jev", decision="overdue", cause="no_outcome_yet"}'
        values: 1x4 0x35
      - series: 'oracle_sidecar_watch_blind{oracle="jev", decision="new"}'
        values: 1x40
      - series: 'oracle_sidecar_watch_blindness{oracle="jev", decision="new", cause="no_outcome_yet"}'
        values: 1x40
      - series: 'oracle_sidecar_watch_blind{oracle="jev", decision="unread"}'
        values: 1x40
      - series: 'oracle_sidecar_watch_blindness{oracle="jev", decision="unread", cause="unread"}'
        values: 1x40
      - series: 'oracle_sidecar_watch_blind{oracle="jev", decision="withdrawn"}'
        values: 1x40
      - series: 'oracle_sidecar_gate_withdrawn{oracle="jev", decision="withdrawn"}'
        values: 1x40
    alert_rule_test:
      - { eval_time: 34m, alertname: OracleGateBlind }
      - eval_time: 36m
        alertname: OracleGateBlind
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: jev, decision: overdue }
            exp_annotations:
              summary: "The gate of overdue (oracle jev) is blind: if it did harm, that would not show. `sidecar status` names the cause and the cure."
              runbook: docs/runbook.md#oraclegateblind

  - name: a gate that the watcher finds unfit is a ticket, though the sidecars have restarted since
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_gate_unfit{oracle="jev", decision="queue"}'
        values: 0x20
      - series: 'oracle_sidecar_watch_state{oracle="jev", decision="queue", state="unfit"}'
        values: 1x20
    alert_rule_test:
      - eval_time: 11m
        alertname: OracleGateUnfit
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: jev, decision: queue }
            exp_annotations:
              summary: "The gate of queue no longer fits, so oracle jev overrides nothing."
              runbook: docs/runbook.md#oraclegateunfit

  - name: the override rate leaves its band
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_watch_override_rate{oracle="jev", decision="queue"}'
        values: 0.1x9 0.4x30
      - series: 'oracle_sidecar_watch_out_of_band{oracle="jev", decision="queue"}'
        values: 0x19 1x20
    alert_rule_test:
      - { eval_time: 30m, alertname: OracleOverrideRateShifted }
      - eval_time: 35m
        alertname: OracleOverrideRateShifted
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: jev, decision: queue }
            exp_annotations:
              summary: "The gate of queue (oracle jev) fires on 40% of consults, far from the rate at which it was measured."
              runbook: docs/runbook.md#oracleoverriderateshifted

  - name: withdrawals cannot be read for a moment, and then for long
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_withdrawals_unreadable{instance="0"}'
        values: 0 1x2 0x5 1x20
      - series: 'oracle_sidecar_withdrawals_unreadable{instance="1"}'
        values: 0 1x2 0x5 1x20
      - series: 'oracle_sidecar_withdrawals_unreadable{instance="2"}'
        values: 0x30
    alert_rule_test:
      - { eval_time: 6m, alertname: OracleWithdrawalsUnreadable }
      - eval_time: 15m
        alertname: OracleWithdrawalsUnreadable
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: "2 sidecars cannot read withdrawals, and may miss a new one."
              runbook: docs/runbook.md#oraclewithdrawalsunreadable

  - name: a watcher's passes stop
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_watch_last_pass_timestamp_seconds'
        values: 0+60x10 600x30
    alert_rule_test:
      - { eval_time: 20m, alertname: OracleWatcherStopped }
      - eval_time: 30m
        alertname: OracleWatcherStopped
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: "The watcher has made no whole pass for 20m 0s, so harm may go unseen."
              runbook: docs/runbook.md#oraclewatcherstopped

  - name: a watcher reads nothing new while overrides go on
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_watch_newest_record_timestamp_seconds'
        values: 0+60x10 600x70
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="queue", reason="applied"}'
        values: 0+1x80
    alert_rule_test:
      - { eval_time: 50m, alertname: OracleWatcherBehind }
      - eval_time: 70m
        alertname: OracleWatcherBehind
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: "Sidecars applied overrides over half an hour ago that the watcher has not read, so harm may go unseen."
              runbook: docs/runbook.md#oraclewatcherbehind

  - name: an old replica goes on applying a withdrawn gate, until it is replaced
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_gate_withdrawn{job="oracle-sidecar-watch", oracle="jev", decision="queue"}'
        values: 0x1 1x70
      - series: 'oracle_sidecar_watch_unstored{oracle="jev", decision="queue"}'
        values: 0x70
      - series: 'oracle_sidecar_watch_applied_while_withdrawn{oracle="jev", decision="queue"}'
        values: 0x9 4x4 9x55
    alert_rule_test:
      - { eval_time: 9m, alertname: OracleGateStillApplied }
      - eval_time: 16m
        alertname: OracleGateStillApplied
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, decision: queue }
            exp_annotations:
              summary: "Some replica still applies the withdrawn gate of queue (oracle jev): 9 more overrides in half an hour."
              runbook: docs/runbook.md#oraclegatestillapplied
      - eval_time: 16m
        alertname: OracleGateWithdrawn
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, decision: queue }
            exp_annotations:
              summary: "The gate of queue (oracle jev) was withdrawn, but some replica STILL APPLIED it afterwards. The withdrawal's file cannot be read, so the counts are not known."
              runbook: docs/runbook.md#oraclegatewithdrawn
      - { eval_time: 55m, alertname: OracleGateStillApplied }

  - name: archived segments go to cold storage, and a replica's clock is an hour ahead
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_watch_refused_segments'
        values: 0x4 200x30
      - series: 'oracle_sidecar_watch_clock_skew_seconds'
        values: 0x4 3600x30
    alert_rule_test:
      - { eval_time: 15m, alertname: OracleWatcherSegmentsRefused }
      - eval_time: 21m
        alertname: OracleWatcherSegmentsRefused
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: "The watcher cannot read 200 archived segments, and judges gates without them."
              runbook: docs/runbook.md#oraclewatchersegmentsrefused
      - { eval_time: 4m, alertname: OracleClockSkew }
      - eval_time: 11m
        alertname: OracleClockSkew
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: "Clocks differ by at least 1h 0m 0s, so outcomes may be matched wrongly."
              runbook: docs/runbook.md#oracleclockskew

  - name: sidecars that apply gates without access to withdrawals raise one ticket, until they have it
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_withdrawals_denied{job="oracle-sidecar", instance="1", namespace="a"}'
        values: 1x10 0x20
      - series: 'oracle_sidecar_withdrawals_denied{job="oracle-sidecar", instance="2", namespace="a"}'
        values: 1x10 0x20
      - series: 'oracle_sidecar_withdrawals_denied{job="oracle-sidecar", instance="3", namespace="b"}'
        values: 0x31
    alert_rule_test:
      - { eval_time: 4m, alertname: OracleWithdrawalsDenied }
      - eval_time: 6m
        alertname: OracleWithdrawalsDenied
        exp_alerts:
          - exp_labels: { severity: ticket, namespace: a }
            exp_annotations:
              summary: 2 sidecars apply gates but may not read withdrawals, so a watcher could not stop them.
              runbook: docs/runbook.md#oraclewithdrawalsdenied
      - { eval_time: 20m, alertname: OracleWithdrawalsDenied }

  - name: each question's gate has its own alert and figures, and its decision has none beside it
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_gate_withdrawn{oracle="jev", decision="triage"}'
        values: 1x40
      - series: 'oracle_sidecar_question_gate_withdrawn{oracle="jev", decision="triage", question="page"}'
        values: 1x40
      - series: 'oracle_sidecar_question_gate_withdrawn{oracle="jev", decision="triage", question="queue"}'
        values: 0x40
      - series: 'oracle_sidecar_gate_harm_broken{oracle="jev", decision="triage"}'
        values: 99x40
      - series: 'oracle_sidecar_question_gate_harm_broken{oracle="jev", decision="triage", question="page"}'
        values: 23x40
      - series: 'oracle_sidecar_question_gate_harm_fixed{oracle="jev", decision="triage", question="page"}'
        values: 2x40
      - series: 'oracle_sidecar_question_gate_harm_began_timestamp_seconds{oracle="jev", decision="triage", question="page"}'
        values: 1767323040x40
      - series: 'oracle_sidecar_watch_applied_while_withdrawn{oracle="jev", decision="triage"}'
        values: 0x20 5x20
      - series: 'oracle_sidecar_question_watch_applied_while_withdrawn{oracle="jev", decision="triage", question="page"}'
        values: 0x20 5x20
      - series: 'oracle_sidecar_watch_blind{oracle="jev", decision="triage"}'
        values: 1x40
      - series: 'oracle_sidecar_question_watch_blind{oracle="jev", decision="triage", question="queue"}'
        values: 1x40
      - series: 'oracle_sidecar_question_watch_blind{oracle="jev", decision="triage", question="urgent"}'
        values: 1x40
      - series: 'oracle_sidecar_question_watch_blindness{oracle="jev", decision="triage", question="urgent", cause="no_outcome_yet"}'
        values: 1x40
      - series: 'oracle_sidecar_gate_unfit{oracle="jev", decision="triage"}'
        values: 1x40
      - series: 'oracle_sidecar_question_gate_unfit{oracle="jev", decision="triage", question="severity"}'
        values: 1x40
      - series: 'oracle_sidecar_watch_state{oracle="jev", decision="triage", state="unfit"}'
        values: 1x40
      - series: 'oracle_sidecar_question_watch_state{oracle="jev", decision="triage", question="severity", state="unfit"}'
        values: 1x40
      - series: 'oracle_sidecar_watch_out_of_band{oracle="jev", decision="triage"}'
        values: 1x40
      - series: 'oracle_sidecar_watch_override_rate{oracle="jev", decision="triage"}'
        values: 0.5x40
      - series: 'oracle_sidecar_question_watch_out_of_band{oracle="jev", decision="triage", question="queue"}'
        values: 1x40
      - series: 'oracle_sidecar_question_watch_override_rate{oracle="jev", decision="triage", question="queue"}'
        values: 0.5x40
    alert_rule_test:
      - eval_time: 2m
        alertname: OracleGateWithdrawn
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, decision: triage, question: page }
            exp_annotations:
              summary: "The gate of triage, question page (oracle jev) was withdrawn. It broke 23 answers and fixed 2 from 2026-01-02 03:04 UTC."
              runbook: docs/runbook.md#oraclegatewithdrawn
      - eval_time: 25m
        alertname: OracleGateStillApplied
        exp_alerts:
          - exp_labels: { severity: page, oracle: jev, decision: triage, question: page }
            exp_annotations:
              summary: "Some replica still applies the withdrawn gate of triage, question page (oracle jev): 5 more overrides in half an hour."
              runbook: docs/runbook.md#oraclegatestillapplied
      - eval_time: 35m
        alertname: OracleGateBlind
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: jev, decision: triage, question: queue }
            exp_annotations:
              summary: "The gate of triage, question queue (oracle jev) is blind: if it did harm, that would not show. `sidecar status` names the cause and the cure."
              runbook: docs/runbook.md#oraclegateblind
      - eval_time: 35m
        alertname: OracleGateUnfit
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: jev, decision: triage, question: severity }
            exp_annotations:
              summary: "The gate of triage, question severity, no longer fits, so oracle jev overrides nothing there."
              runbook: docs/runbook.md#oraclegateunfit
      - eval_time: 35m
        alertname: OracleOverrideRateShifted
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: jev, decision: triage, question: queue }
            exp_annotations:
              summary: "The gate of triage, question queue (oracle jev) fires on 50% of consults, far from the rate at which it was measured."
              runbook: docs/runbook.md#oracleoverriderateshifted

  - name: a question that fails while others are answered is a ticket
    interval: 1m
    input_series:
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="triage", reason="answered"}'
        values: 0+10x40
      - series: 'oracle_sidecar_consults_total{oracle="jev", decision="triage", reason="timeout"}'
        values: 0+1x40
      - series: 'oracle_sidecar_questions_total{oracle="jev", decision="triage", question="queue", reason="timeout"}'
        values: 0+1x40
      - series: 'oracle_sidecar_questions_total{oracle="jev", decision="triage", question="queue", reason="unmeasured"}'
        values: 0+10x40
      - series: 'oracle_sidecar_questions_total{oracle="jev", decision="triage", question="severity", reason="timeout"}'
        values: 0+1x40
      - series: 'oracle_sidecar_questions_total{oracle="jev", decision="triage", question="severity", reason="malformed"}'
        values: 0+5x40
    alert_rule_test:
      - { eval_time: 20m, alertname: OracleQuestionFailing }
      - eval_time: 35m
        alertname: OracleQuestionFailing
        exp_alerts:
          - exp_labels: { severity: ticket, oracle: jev, decision: triage, question: severity }
            exp_annotations:
              summary: "Oracle jev gives no answer to question severity of triage in 50% of the consults in which others are answered."
              runbook: docs/runbook.md#oraclequestionfailing
