# Needs Prometheus 2.42 or later. Every alert is aggregated over replicas, so that one incident is one alert.
# `namespace` keeps separate deployments apart; where there is no such label, it drops out.
groups:
  - name: oracle-sidecar-rates
    rules:
      # Consults that wanted an oracle's view, and those among them that went without.
      - record: oracle:oracle_sidecar_wanted:rate5m
        expr: sum by (namespace, oracle) (rate(oracle_sidecar_consults_total{reason!~"disabled|precondition"}[5m]))
      - record: oracle:oracle_sidecar_failed:rate5m
        expr: |
          sum by (namespace, oracle) (rate(oracle_sidecar_consults_total{
            reason!~"disabled|precondition|answered|agreed|shadow|unmeasured|below_threshold|applied"}[5m]))
      # The same for each oracle asked, so that a fallback hides nothing.
      - record: oracle:oracle_sidecar_legs:rate5m
        expr: sum by (namespace, oracle) (rate(oracle_sidecar_legs_total[5m]))
      - record: oracle:oracle_sidecar_failed_legs:rate5m
        expr: |
          sum by (namespace, oracle) (rate(oracle_sidecar_legs_total{
            reason!~"answered|agreed|shadow|unmeasured|below_threshold|applied"}[5m]))
      # By decision, and on the drop-in route by oracle. A decision that is off or gone has no series.
      - record: caller:oracle_sidecar_wanted:rate5m
        expr: |
          (
            sum by (namespace, decision) (rate(oracle_sidecar_consults_total{reason!~"disabled|precondition"}[5m]))
            and on (namespace, decision) (oracle_sidecar_decision_mode{mode!="off"} == 1)
          )
          or
          (
            sum by (namespace, oracle) (rate(oracle_sidecar_consults_total{decision="", reason!="disabled"}[5m]))
            and on (namespace, oracle) oracle_sidecar_deadline_seconds
          )
      - record: namespace:oracle_sidecar_outcomes:rate5m
        expr: sum by (namespace) (rate(oracle_sidecar_outcomes_total[5m]))

  - name: oracle-sidecar
    rules:
      - alert: OraclePinRetired
        # A gauge, so that neither an error before the first scrape nor an open breaker hides it.
        expr: max by (namespace, oracle, pin) (oracle_sidecar_pin_retired) == 1
        for: 1m
        # A restarted sidecar reads 0 until it meets the error again. That must not resolve the page and send another.
        keep_firing_for: 1m
        labels:
          severity: page
        annotations:
          summary: 'Oracle {{ $labels.oracle }} no longer serves {{ or $labels.pin "a model that callers ask for" }}.'
          runbook: docs/runbook.md#oraclepinretired

      - alert: OracleCredentialFault
        expr: max by (namespace, oracle, reason) (oracle_sidecar_credential_fault) == 1
        for: 2m
        keep_firing_for: 1m
        labels:
          severity: page
        annotations:
          summary: "The key for oracle {{ $labels.oracle }} does not work: {{ $labels.reason }}."
          runbook: docs/runbook.md#oraclecredentialfault

      - alert: OracleFailingOpen
        # A rate trails its cause by minutes. Without the last clause it would page just as the cause's page resolves.
        expr: |
          oracle:oracle_sidecar_failed:rate5m / oracle:oracle_sidecar_wanted:rate5m > 0.25
          and oracle:oracle_sidecar_failed:rate5m * 300 >= 3
          unless on (namespace, oracle)
            max_over_time(ALERTS{alertname=~"OraclePinRetired|OracleCredentialFault", alertstate="firing"}[5m])
        for: 5m
        keep_firing_for: 2m
        labels:
          severity: page
        annotations:
          summary: "{{ $value | humanizePercentage }} of consults get no answer from oracle {{ $labels.oracle }}."
          runbook: docs/runbook.md#oraclefailingopen

      - alert: OracleDegraded
        # For what the page misses: a modest share, thin traffic, or a fallback that covers for this oracle.
        expr: |
          sum_over_time(oracle:oracle_sidecar_failed_legs:rate5m[1h])
            / sum_over_time(oracle:oracle_sidecar_legs:rate5m[1h]) > 0.05
          and sum_over_time(oracle:oracle_sidecar_failed_legs:rate5m[20m])
            / sum_over_time(oracle:oracle_sidecar_legs:rate5m[20m]) > 0.05
          and avg_over_time(oracle:oracle_sidecar_failed_legs:rate5m[1h]) * 3600 >= 3
          unless on (namespace, oracle)
            max_over_time(ALERTS{alertname=~"OraclePinRetired|OracleCredentialFault|OracleFailingOpen",
                                 alertstate="firing"}[5m])
        for: 30m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to oracle {{ $labels.oracle }} failed in the last hour."
          runbook: docs/runbook.md#oracledegraded

      - alert: OracleModelDrift
        # An average, because during a vendor's rollout only some replies come from the new model.
        expr: max by (namespace, oracle) (avg_over_time(oracle_sidecar_model_drift[10m])) > 0.25
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: page
        annotations:
          summary: "Oracle {{ $labels.oracle }} answers from another model than the pinned or measured one."
          runbook: docs/runbook.md#oraclemodeldrift

      - alert: OraclePinRetiringSoon
        expr: min by (namespace, oracle, pin) (oracle_sidecar_pin_retirement_timestamp_seconds > 0) < time() + 30 * 86400
        for: 10m
        keep_firing_for: 1h
        labels:
          severity: ticket
        annotations:
          summary: "Oracle {{ $labels.oracle }} will retire {{ $labels.pin }} on {{ $value | humanizeTimestamp }}."
          runbook: docs/runbook.md#oraclepinretiringsoon

      - alert: OracleDecisionSilent
        # Quiet for two hours that were busy yesterday, or for a whole day after a week with traffic.
        expr: |
          (
            max_over_time(caller:oracle_sidecar_wanted:rate5m[2h]) == 0
            and avg_over_time(caller:oracle_sidecar_wanted:rate5m[2h] offset 1d) * 7200 >= 20
            or
            max_over_time(caller:oracle_sidecar_wanted:rate5m[1d]) == 0
            and avg_over_time(caller:oracle_sidecar_wanted:rate5m[7d] offset 1d) * 86400 >= 5
          )
          and caller:oracle_sidecar_wanted:rate5m
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: '{{ or $labels.decision $labels.oracle }} used to be consulted, and no longer is.'
          runbook: docs/runbook.md#oracledecisionsilent

      - alert: OracleGateUnfit
        expr: max by (namespace, oracle, decision) (avg_over_time(oracle_sidecar_gate_unfit[10m])) > 0.5
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: "The gate of {{ $labels.decision }} no longer fits, so oracle {{ $labels.oracle }} overrides nothing."
          runbook: docs/runbook.md#oraclegateunfit

      - alert: OracleOutcomesStopped
        # Three days, so that graders may take a weekend off.
        expr: |
          max_over_time(namespace:oracle_sidecar_outcomes:rate5m[3d]) == 0
          and max_over_time(namespace:oracle_sidecar_outcomes:rate5m[11d] offset 3d) > 0
          and on (namespace) max_over_time(oracle:oracle_sidecar_wanted:rate5m[1d]) > 0
        labels:
          severity: ticket
        annotations:
          summary: Consults go on, but no outcome has arrived for three days.
          runbook: docs/runbook.md#oracleoutcomesstopped

      - alert: OracleSidecarDown
        expr: max by (namespace) (up{job="oracle-sidecar"}) == 0 or absent(up{job="oracle-sidecar"})
        for: 2m
        labels:
          severity: page
        annotations:
          summary: No sidecar can be scraped, so no other alert can fire.
          runbook: docs/runbook.md#oraclesidecardown

      - alert: OracleSidecarReplicaDown
        expr: |
          count by (namespace) (max_over_time(up{job="oracle-sidecar"}[5m]) == 0)
          and max by (namespace) (up{job="oracle-sidecar"}) == 1
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $value }} sidecars cannot be scraped, while others can."
          runbook: docs/runbook.md#oraclesidecarreplicadown

      - alert: OracleLogWritesFailing
        expr: |
          count by (namespace) (oracle_sidecar_log_failing == 1 or increase(oracle_sidecar_log_failures_total[2m]) > 0)
        for: 5m
        labels:
          severity: page
        annotations:
          summary: "{{ $value }} sidecars cannot write their log, so records are being lost."
          runbook: docs/runbook.md#oraclelogwritesfailing

      - alert: OracleArchiveBacklog
        expr: max by (namespace) (oracle_sidecar_archive_backlog_age_seconds) > 1800
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "A log segment has waited {{ $value | humanizeDuration }} for the archive."
          runbook: docs/runbook.md#oraclearchivebacklog

      - alert: OracleKillSwitchOn
        expr: max by (namespace) (oracle_sidecar_disabled) == 1
        for: 1h
        labels:
          severity: ticket
        annotations:
          summary: SIDECAR_DISABLED has been on for an hour.
          runbook: docs/runbook.md#oraclekillswitchon

      - alert: OracleReloadFailing
        expr: max by (namespace) (oracle_sidecar_config_reload_failing) == 1
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: The configuration on disk was refused, and the sidecar may not start again with it.
          runbook: docs/runbook.md#oraclereloadfailing

      - alert: OracleInternalErrors
        expr: max by (namespace) (oracle_sidecar_last_internal_error_timestamp_seconds > 0) > time() - 3600
        labels:
          severity: ticket
        annotations:
          summary: The sidecar met a bug of its own within the last hour, and failed open.
          runbook: docs/runbook.md#oracleinternalerrors
