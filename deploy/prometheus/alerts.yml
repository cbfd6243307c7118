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
      - record: instance:oracle_sidecar_legs:rate5m
        expr: sum by (namespace, oracle, instance) (rate(oracle_sidecar_legs_total[5m]))
      - record: instance:oracle_sidecar_failed_legs:rate5m
        expr: |
          sum by (namespace, oracle, instance) (rate(oracle_sidecar_legs_total{
            reason!~"answered|agreed|shadow|unmeasured|below_threshold|applied"}[5m]))
      - record: oracle:oracle_sidecar_legs:rate5m
        expr: sum by (namespace, oracle) (instance:oracle_sidecar_legs:rate5m)
      - record: oracle:oracle_sidecar_failed_legs:rate5m
        expr: sum by (namespace, oracle) (instance:oracle_sidecar_failed_legs:rate5m)
      # Consults with no answer for each failed call to this oracle, in its worst decision or on the drop-in route.
      # Near 0, a fallback covers for it. Consults that a fallback failed too may be counted under either oracle.
      - record: oracle:oracle_sidecar_uncovered:ratio5m
        expr: |
          max by (namespace, oracle) (
            sum by (namespace, decision) (rate(oracle_sidecar_consults_total{
              reason!~"disabled|precondition|answered|agreed|shadow|unmeasured|below_threshold|applied"}[5m]))
            / on (namespace, decision) group_right ()
            (sum by (namespace, oracle, decision) (rate(oracle_sidecar_legs_total{
              reason!~"answered|agreed|shadow|unmeasured|below_threshold|applied"}[5m])) > 0)
          )
      - record: oracle:oracle_sidecar_mirrors:rate5m
        expr: sum by (namespace, oracle) (rate(oracle_sidecar_mirrors_total[5m]))
      - record: oracle:oracle_sidecar_failed_mirrors:rate5m
        expr: |
          sum by (namespace, oracle) (rate(oracle_sidecar_mirrors_total{
            reason!~"answered|agreed|shadow|unmeasured|below_threshold|applied"}[5m]))
      # Answers to consults and to probes. The extra label keeps `or` from dropping the probes.
      - record: instance:oracle_sidecar_answers:rate5m
        expr: |
          sum by (namespace, oracle, instance) (
            rate(oracle_sidecar_legs_total{reason=~"answered|agreed|shadow|unmeasured|below_threshold|applied"}[5m])
            or label_replace(rate(oracle_sidecar_probes_total{reason="answered"}[5m]), "probe", "yes", "", "")
          )
      # Under `questions`: consults with some answer, and those among them in which one question went without.
      - record: decision:oracle_sidecar_answered:rate5m
        expr: sum by (namespace, decision) (rate(oracle_sidecar_consults_total{decision!="", reason="answered"}[5m]))
      - record: question:oracle_sidecar_failed_alone:rate5m
        expr: |
          sum by (namespace, oracle, decision, question) (rate(oracle_sidecar_questions_total{
            reason!~"disabled|precondition|agreed|shadow|unmeasured|below_threshold|applied"}[5m]))
          - on (namespace, oracle, decision) group_left ()
          sum by (namespace, oracle, decision) (rate(oracle_sidecar_consults_total{
            reason!~"disabled|precondition|answered|shadow"}[5m]))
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

      - record: namespace:oracle_sidecar_up:max
        expr: max by (namespace) (up{job="oracle-sidecar"})
      # A replica whose probes were failing while another got an answer. The rule reads its own last result, so that
      # the blame stays with that replica through a quiet night.
      - record: instance:oracle_sidecar_cut_off:bool
        expr: |
          max by (namespace, oracle, instance) (oracle_sidecar_probe_failing == 1)
          and on (namespace, oracle, instance) (
            instance:oracle_sidecar_cut_off:bool
            or
            min_over_time(oracle_sidecar_probe_failing[6m]) == 1 and oracle_sidecar_probe_failing offset 6m == 1
            and on (namespace, oracle) instance:oracle_sidecar_answers:rate5m > 0
          )
      # Probes fail, and no replica gets an answer. One replica is enough, since the others may have had no consult.
      - record: oracle:oracle_sidecar_unanswered:bool
        expr: |
          max by (namespace, oracle) (
            oracle_sidecar_probe_failing == 1
            unless on (namespace, oracle, instance) instance:oracle_sidecar_cut_off:bool
          )
          unless on (namespace, oracle) instance:oracle_sidecar_answers:rate5m > 0
      # The drift gauge keeps the last reply, however old. These say that it is recent, and that it was not the first.
      - record: oracle:oracle_sidecar_drifted_lately:bool
        expr: |
          max by (namespace, oracle) (
            oracle_sidecar_model_drift
            * on (namespace, oracle, instance) group_left () (instance:oracle_sidecar_answers:rate5m > bool 0)
          )
      - record: oracle:oracle_sidecar_drifted_again:bool
        expr: |
          oracle:oracle_sidecar_drifted_lately:bool == 1
          and on (namespace, oracle) oracle_sidecar_model_drift offset 6m == 1

      # Here and in the alerts about gates, a decision's own series is read only if it has none by question.
      # This outlasts a watcher's pod, and two watchers count as one.
      - record: gate:oracle_sidecar_watch_applied_while_withdrawn:max
        expr: |
          max by (namespace, oracle, decision, question) (
            oracle_sidecar_question_watch_applied_while_withdrawn
            or ignoring (question) oracle_sidecar_watch_applied_while_withdrawn
          )
      # The time, whenever a sidecar has applied an override within five minutes.
      - record: namespace:oracle_sidecar_overriding:timestamp
        expr: |
          time() * group by (namespace) (
            rate(oracle_sidecar_consults_total{reason="applied"}[5m]) > 0
            or rate(oracle_sidecar_questions_total{reason="applied"}[5m]) > 0
          )

  - name: oracle-sidecar
    rules:
      # Where alerts link to. Put in the address at which your team reads the runbook.
      - record: runbook:oracle_sidecar:info
        expr: vector(1)
        labels:
          url: docs/runbook.md

      - alert: OraclePinRetired
        # A gauge, so that neither an error before the first scrape nor an open breaker hides it.
        expr: max by (namespace, oracle, pin) (oracle_sidecar_pin_retired) == 1
        for: 1m
        # A restarted sidecar reads 0 until it meets the error again. That must not resolve the page and send another.
        keep_firing_for: 1m
        labels:
          severity: page
        annotations:
          summary: >-
            Oracle {{ $labels.oracle }} no longer serves {{ or $labels.pin "a model that callers ask for" }}.
            {{ if printf "oracle:oracle_sidecar_uncovered:ratio5m{namespace=%q, oracle=%q} < 0.05"
            $labels.namespace $labels.oracle | query -}}
            A fallback covers for it.{{ else }}No fallback is seen to cover for it.{{ end }}
            {{- if $labels.pin }} Move on with `sidecar migrate`.{{ end }}
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclepinretired'

      - alert: OracleCredentialFault
        expr: max by (namespace, oracle, reason) (oracle_sidecar_credential_fault) == 1
        for: 2m
        keep_firing_for: 1m
        labels:
          severity: page
        annotations:
          summary: "The key for oracle {{ $labels.oracle }} does not work: {{ $labels.reason }}."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclecredentialfault'

      - alert: OracleBudgetExhausted
        # An average, because near the cap a call still gets through whenever another has cost less than its estimate.
        expr: max by (namespace, oracle) (avg_over_time(oracle_sidecar_budget_exhausted[2m])) > 0.4
        for: 1m
        keep_firing_for: 2m
        labels:
          severity: page
        annotations:
          summary: >-
            Oracle {{ $labels.oracle }} is no longer asked, because
            {{ if printf "max(oracle_sidecar_budget_store_failing{namespace=%q, oracle=%q}) == 1"
            $labels.namespace $labels.oracle | query -}}
            the store of its budget is down.
            {{- else -}}
            today's budget is used up. `sidecar status` says what spent it.
            {{- end }}
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclebudgetexhausted'

      - alert: OracleBudgetNearlyUsed
        # Mirrors stop just short of the share, so an oracle that is only a mirror may never reach it.
        expr: |
          (
            max by (namespace, oracle) (oracle_sidecar_budget_used / oracle_sidecar_budget_cap) >= 0.8
            or sum by (namespace, oracle) (rate(oracle_sidecar_mirrors_total{reason="over_budget"}[10m])) > 0
            and max by (namespace, oracle) (oracle_sidecar_budget_used / oracle_sidecar_budget_cap) >= 0.7
          )
        for: 1m
        labels:
          severity: ticket
        annotations:
          summary: "Oracle {{ $labels.oracle }} has used most of today's budget, so its mirrors and backfills have stopped."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclebudgetnearlyused'

      - alert: OracleBudgetStoreFailing
        expr: count by (namespace, oracle) (oracle_sidecar_budget_store_failing == 1)
        for: 2m
        keep_firing_for: 2m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $value }} sidecars cannot renew their lease on the budget of oracle {{ $labels.oracle }}, and stop at its end."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclebudgetstorefailing'

      - alert: OracleFailingOpen
        # Consults show it or, where they are too few, probes do, unless a fallback has been covering for this oracle.
        # Failing probes of a mirror that no consult has needed are no page either.
        # A rate trails its cause by minutes. Without the last clause it would page just as the cause's page resolves.
        expr: |
          (
            oracle:oracle_sidecar_failed:rate5m / oracle:oracle_sidecar_wanted:rate5m > 0.25
            and oracle:oracle_sidecar_failed:rate5m * 300 >= 3
            or
            oracle:oracle_sidecar_unanswered:bool
            unless sum_over_time(oracle:oracle_sidecar_failed:rate5m[1d])
              / sum_over_time(oracle:oracle_sidecar_failed_legs:rate5m[1d]) < 0.25
            unless (oracle:oracle_sidecar_mirrors:rate5m unless max_over_time(oracle:oracle_sidecar_legs:rate5m[1d]) > 0)
          )
          unless on (namespace, oracle)
            max_over_time(ALERTS{alertname=~"OraclePinRetired|OracleCredentialFault|OracleBudgetExhausted", alertstate="firing"}[5m])
        for: 5m
        keep_firing_for: 2m
        labels:
          severity: page
        annotations:
          summary: "{{ $value | humanizePercentage }} of consults get no answer from oracle {{ $labels.oracle }}."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclefailingopen'

      - alert: OracleMisunderstanding
        # Probes may pass all the while, so with thin traffic or a fallback the page misses this.
        # One replica may have met a run of bad inputs while the fleet gets answers.
        expr: |
          max by (namespace, oracle) (avg_over_time(oracle_sidecar_misunderstanding[5m])) > 0.5
          unless on (namespace, oracle) sum_over_time(oracle:oracle_sidecar_failed_legs:rate5m[20m])
            / sum_over_time(oracle:oracle_sidecar_legs:rate5m[20m]) < 0.5
          unless on (namespace, oracle) max_over_time(ALERTS{
            alertname=~"OraclePinRetired|OracleCredentialFault|OracleBudgetExhausted|OracleFailingOpen", alertstate="firing"}[5m])
        for: 10m
        keep_firing_for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "Oracle {{ $labels.oracle }} rejects nearly all requests, or its replies cannot be read. /status has its words."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclemisunderstanding'

      - alert: OracleDegraded
        # For what the page misses: a modest share, thin traffic, or a fallback that covers for this oracle.
        expr: |
          (
            sum_over_time(oracle:oracle_sidecar_failed_legs:rate5m[1h])
              / sum_over_time(oracle:oracle_sidecar_legs:rate5m[1h]) > 0.05
            and sum_over_time(oracle:oracle_sidecar_failed_legs:rate5m[20m])
              / sum_over_time(oracle:oracle_sidecar_legs:rate5m[20m]) > 0.05
            and avg_over_time(oracle:oracle_sidecar_failed_legs:rate5m[1h]) * 3600 >= 3
            or
            oracle:oracle_sidecar_unanswered:bool
          )
          unless on (namespace, oracle) max_over_time(ALERTS{
            alertname=~"Oracle(PinRetired|CredentialFault|BudgetExhausted|FailingOpen|ReplicaFailing|Misunderstanding|QuestionFailing)",
            alertstate="firing"}[5m])
        for: 30m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to oracle {{ $labels.oracle }} failed in the last hour."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oracledegraded'

      - alert: OracleQuestionFailing
        # Calls that fail at random cost every question alike, which is OracleDegraded.
        expr: |
          sum_over_time(question:oracle_sidecar_failed_alone:rate5m[20m])
            / on (namespace, decision) group_left () sum_over_time(decision:oracle_sidecar_answered:rate5m[20m]) > 0.05
          and avg_over_time(question:oracle_sidecar_failed_alone:rate5m[1h]) * 3600 >= 3
          and sum_over_time(question:oracle_sidecar_failed_alone:rate5m[20m])
            > on (namespace, oracle, decision) group_left ()
            5 * min without (question) (sum_over_time(question:oracle_sidecar_failed_alone:rate5m[20m]))
        for: 25m
        keep_firing_for: 10m
        labels:
          severity: ticket
        annotations:
          summary: >-
            Oracle {{ $labels.oracle }} gives no answer to question {{ $labels.question }} of {{ $labels.decision }}
            in {{ $value | humanizePercentage }} of the consults in which others are answered.
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclequestionfailing'

      - alert: OracleReplicaFailing
        # Its probes show it, or most of its calls fail while most of the fleet's do not. The six hours are for a
        # replica that gets a consult only now and then.
        expr: |
          count by (namespace, oracle) (
            instance:oracle_sidecar_cut_off:bool
            or
            instance:oracle_sidecar_legs:rate5m and (
              sum_over_time(instance:oracle_sidecar_failed_legs:rate5m[20m])
                / sum_over_time(instance:oracle_sidecar_legs:rate5m[20m]) > 0.5
              and avg_over_time(instance:oracle_sidecar_failed_legs:rate5m[20m]) * 1200 >= 3
              and on (namespace, oracle) sum_over_time(oracle:oracle_sidecar_failed_legs:rate5m[20m])
                / sum_over_time(oracle:oracle_sidecar_legs:rate5m[20m]) < 0.25
              or
              max_over_time(instance:oracle_sidecar_answers:rate5m[6h]) == 0
              and sum_over_time(instance:oracle_sidecar_failed_legs:rate5m[6h:5m]) * 300 >= 3
              and on (namespace, oracle) sum_over_time(oracle:oracle_sidecar_failed_legs:rate5m[6h])
                / sum_over_time(oracle:oracle_sidecar_legs:rate5m[6h]) < 0.25
            )
          )
          unless on (namespace, oracle) max_over_time(ALERTS{
            alertname=~"OraclePinRetired|OracleCredentialFault|OracleBudgetExhausted|OracleFailingOpen", alertstate="firing"}[5m])
        for: 10m
        keep_firing_for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $value }} sidecars get no answer from oracle {{ $labels.oracle }}, while others do."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclereplicafailing'

      - alert: OracleModelDrift
        # An average, because during a vendor's rollout only some replies come from the new model.
        # A lone reply is recent for less than `for`, so it takes a second one, or a probe, to page.
        expr: |
          max by (namespace, oracle) (avg_over_time(oracle_sidecar_model_drift[10m])) > 0.25
          unless (
            oracle:oracle_sidecar_drifted_lately:bool == 0
            unless max_over_time(oracle:oracle_sidecar_drifted_again:bool[6h])
          )
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: page
        annotations:
          summary: "Oracle {{ $labels.oracle }} answers from another model than the pinned or measured one."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclemodeldrift'

      - alert: OraclePinRetiringSoon
        expr: min by (namespace, oracle, pin) (oracle_sidecar_pin_retirement_timestamp_seconds > 0) < time() + 30 * 86400
        for: 10m
        keep_firing_for: 1h
        labels:
          severity: ticket
        annotations:
          summary: >-
            Oracle {{ $labels.oracle }} will retire {{ $labels.pin }} on {{ $value | humanizeTimestamp }}.
            Move on with `sidecar migrate`.
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclepinretiringsoon'

      - alert: OracleModelChanged
        # The gauge stays up for a day, unless the sidecar restarts.
        expr: max by (namespace, oracle) (oracle_sidecar_model_changed) == 1
        keep_firing_for: 1h
        labels:
          severity: ticket
        annotations:
          summary: "Oracle {{ $labels.oracle }} has no firm pin, and another model has begun to answer."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclemodelchanged'

      - alert: OracleMirrorFailing
        expr: |
          sum_over_time(oracle:oracle_sidecar_failed_mirrors:rate5m[20m])
            / sum_over_time(oracle:oracle_sidecar_mirrors:rate5m[20m]) > 0.25
          and avg_over_time(oracle:oracle_sidecar_failed_mirrors:rate5m[1h]) * 3600 >= 3
        for: 30m
        keep_firing_for: 10m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $value | humanizePercentage }} of the consults mirrored to oracle {{ $labels.oracle }} get no answer."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclemirrorfailing'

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
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oracledecisionsilent'

      - alert: OracleGateUnfit
        # The watcher knows it from the log, which outlasts a sidecar's restart.
        expr: |
          max by (namespace, oracle, decision, question) (
            avg_over_time(oracle_sidecar_question_gate_unfit[10m])
            or avg_over_time(oracle_sidecar_question_watch_state{state="unfit"}[10m])
            or ignoring (question) avg_over_time(oracle_sidecar_gate_unfit[10m])
            or ignoring (question) avg_over_time(oracle_sidecar_watch_state{state="unfit"}[10m])
          ) > 0.5
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: >-
            The gate of {{ $labels.decision }}{{ with $labels.question }}, question {{ . }},{{ end }} no longer fits,
            so oracle {{ $labels.oracle }} overrides nothing{{ if $labels.question }} there{{ end }}.
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclegateunfit'

      - alert: OracleGateWithdrawn
        # Sidecars and the watcher both export it. The figures, and whether the withdrawal is stored, are no labels:
        # a change in either would page again for the same harm.
        expr: |
          max by (namespace, oracle, decision, question) (
            oracle_sidecar_question_gate_withdrawn or ignoring (question) oracle_sidecar_gate_withdrawn
          ) == 1
        # A watcher that restarts exports no gate until its first pass ends.
        keep_firing_for: 5m
        labels:
          severity: page
        annotations:
          summary: >-
            {{ $gate := printf "namespace=%q, oracle=%q, decision=%q, question=%q"
            $labels.namespace $labels.oracle $labels.decision $labels.question -}}
            {{ $of := "oracle_sidecar" }}{{ if $labels.question }}{{ $of = print $of "_question" }}{{ end -}}
            The gate of {{ $labels.decision }}{{ with $labels.question }}, question {{ . }}{{ end }}
            (oracle {{ $labels.oracle }})
            {{ if printf `max(%s_watch_unstored{%s}) == 1
            unless min(%s_gate_withdrawn{job="oracle-sidecar", %s}) == 1` $of $gate $of $gate | query -}}
            does harm and MAY STILL BE APPLIED, because its withdrawal is not stored.
            {{- else if printf "max(%s_watch_applied_while_withdrawn{%s}) > 0" $of $gate | query -}}
            was withdrawn, but some replica STILL APPLIED it afterwards.
            {{- else -}}
            was withdrawn.
            {{- end }}
            {{ with printf "max(%s_gate_harm_began_timestamp_seconds{%s}) > 0" $of $gate | query -}}
            It broke {{ printf "max(%s_gate_harm_broken{%s})" $of $gate | query | first | value }} answers
            and fixed {{ printf "max(%s_gate_harm_fixed{%s})" $of $gate | query | first | value }}
            from {{ (. | first | value | toTime).Format "2006-01-02 15:04 UTC" }}.
            {{- else -}}
            The withdrawal's file cannot be read, so the counts are not known.
            {{- end }}
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclegatewithdrawn'

      - alert: OracleGateStillApplied
        # The watcher goes by the overrides' own times, and leaves replicas 90 s, so an archive's delay adds none.
        # While the withdrawal is not stored, OracleGateWithdrawn says so. Overrides from that time may take half an
        # hour to arrive, and stay in the window for as long again.
        expr: |
          gate:oracle_sidecar_watch_applied_while_withdrawn:max
            - min_over_time(gate:oracle_sidecar_watch_applied_while_withdrawn:max[30m]) > 0
          unless on (namespace, oracle, decision, question) (
            max_over_time(oracle_sidecar_question_watch_unstored[1h]) or max_over_time(oracle_sidecar_watch_unstored[1h])
          ) == 1
        keep_firing_for: 5m
        labels:
          severity: page
        annotations:
          summary: >-
            Some replica still applies the withdrawn gate of {{ $labels.decision }}{{ with $labels.question }}, question {{ . }}{{ end }}
            (oracle {{ $labels.oracle }}):
            {{ $value | printf "%.0f" }} more overrides in half an hour.
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclegatestillapplied'

      - alert: OracleGateBlind
        # Not while the first outcomes may still come. A log that cannot be read has the watcher's own alerts.
        expr: |
          max by (namespace, oracle, decision, question) (
            oracle_sidecar_question_watch_blind or ignoring (question) oracle_sidecar_watch_blind
          ) == 1
          unless on (namespace, oracle, decision, question) (
            oracle_sidecar_question_watch_blindness{cause=~"no_outcome_yet|unread"} == 1
            or oracle_sidecar_watch_blindness{cause=~"no_outcome_yet|unread"} == 1
            or oracle_sidecar_question_gate_withdrawn == 1
            or oracle_sidecar_gate_withdrawn == 1
          )
        for: 30m
        keep_firing_for: 1h
        labels:
          severity: ticket
        annotations:
          summary: >-
            The gate of {{ $labels.decision }}{{ with $labels.question }}, question {{ . }}{{ end }}
            (oracle {{ $labels.oracle }}) is blind: if it did harm, that would not show.
            `sidecar status` names the cause and the cure.
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclegateblind'

      - alert: OracleOverrideRateShifted
        expr: |
          max by (namespace, oracle, decision, question) (
            (oracle_sidecar_question_watch_override_rate and oracle_sidecar_question_watch_out_of_band == 1)
            or ignoring (question) (oracle_sidecar_watch_override_rate and oracle_sidecar_watch_out_of_band == 1)
          )
        for: 15m
        keep_firing_for: 1h
        labels:
          severity: ticket
        annotations:
          summary: >-
            The gate of {{ $labels.decision }}{{ with $labels.question }}, question {{ . }}{{ end }}
            (oracle {{ $labels.oracle }}) fires on {{ $value | humanizePercentage }}
            of consults, far from the rate at which it was measured.
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oracleoverriderateshifted'

      - alert: OracleWithdrawalsUnreadable
        expr: count by (namespace) (oracle_sidecar_withdrawals_unreadable == 1)
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $value }} sidecars cannot read withdrawals, and may miss a new one."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclewithdrawalsunreadable'

      - alert: OracleWithdrawalsDenied
        expr: count by (namespace) (oracle_sidecar_withdrawals_denied == 1)
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $value }} sidecars apply gates but may not read withdrawals, so a watcher could not stop them."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclewithdrawalsdenied'

      - alert: OracleWatcherStopped
        # Whether it is down, gone, stuck or failing. One that has vanished is missed for a week.
        expr: time() - max by (namespace) (max_over_time(oracle_sidecar_watch_last_pass_timestamp_seconds[7d])) > 600
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "The watcher has made no whole pass for {{ $value | humanizeDuration }}, so harm may go unseen."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclewatcherstopped'

      - alert: OracleWatcherBehind
        # A record has half an hour to reach the watcher. The 600 s are for the five minutes of the rate, and for clocks.
        expr: |
          max by (namespace) (max_over_time(oracle_sidecar_watch_newest_record_timestamp_seconds[10m]))
            < max_over_time(namespace:oracle_sidecar_overriding:timestamp[1d] offset 30m) - 600
          unless on (namespace) max_over_time(ALERTS{alertname="OracleWatcherStopped", alertstate="firing"}[10m])
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: Sidecars applied overrides over half an hour ago that the watcher has not read, so harm may go unseen.
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclewatcherbehind'

      - alert: OracleWatcherSegmentsRefused
        expr: max by (namespace) (oracle_sidecar_watch_refused_segments) > 0
        for: 15m
        keep_firing_for: 15m
        labels:
          severity: ticket
        annotations:
          summary: "The watcher cannot read {{ $value }} archived segments, and judges gates without them."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclewatchersegmentsrefused'

      - alert: OracleClockSkew
        expr: max by (namespace) (oracle_sidecar_watch_clock_skew_seconds) > 0
        for: 5m
        keep_firing_for: 15m
        labels:
          severity: ticket
        annotations:
          summary: "Clocks differ by at least {{ $value | humanizeDuration }}, so outcomes may be matched wrongly."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oracleclockskew'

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
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oracleoutcomesstopped'

      - alert: OracleSidecarDown
        # A namespace whose targets vanish is missed for a day. When every target does, that is one alert.
        expr: |
          max by (namespace) (up{job="oracle-sidecar"}) == 0
          or (
            max_over_time(namespace:oracle_sidecar_up:max[1d])
            unless on (namespace) up{job="oracle-sidecar"}
            and on () up{job="oracle-sidecar"}
          )
          or absent(up{job="oracle-sidecar"})
        for: 2m
        labels:
          severity: page
        annotations:
          summary: No sidecar{{ with $labels.namespace }} in {{ . }}{{ end }} can be scraped, so no other alert can fire.
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclesidecardown'

      - alert: OracleSidecarReplicaDown
        # Down for good, or three times in half an hour, even if each restart falls between two scrapes.
        expr: |
          count by (namespace) (
            up{job="oracle-sidecar"} and (
              max_over_time(up{job="oracle-sidecar"}[5m]) == 0
              or resets(up{job="oracle-sidecar"}[30m]) >= 3
              or changes(process_start_time_seconds{job="oracle-sidecar"}[30m]) >= 3
            )
          )
          and on (namespace) max_over_time(up{job="oracle-sidecar"}[2m]) == 1
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $value }} sidecars cannot be scraped, or keep going down."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclesidecarreplicadown'

      - alert: OracleSidecarBusy
        # These requests are no consults, so no other alert sees them.
        expr: |
          sum by (namespace) (rate(oracle_sidecar_rejected_total{cause="busy"}[10m]))
            / sum by (namespace) (
              rate(oracle_sidecar_rejected_total{cause="busy"}[10m]) or rate(oracle_sidecar_consults_total[10m])
            ) > 0.01
        for: 15m
        keep_firing_for: 10m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get 503, because max_buffered_mb stays full."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclesidecarbusy'

      - alert: OracleLogWritesFailing
        expr: |
          count by (namespace) (
            oracle_sidecar_log_failing == 1
            or increase(oracle_sidecar_log_failures_total[2m]) > 0
            or increase(oracle_sidecar_log_lost_records_total[2m]) > 0
          )
        for: 5m
        labels:
          severity: page
        annotations:
          summary: "{{ $value }} sidecars cannot write their log, so records are being lost."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclelogwritesfailing'

      - alert: OracleLogRecordsLost
        # The second clause is for a loss before the first scrape. The wait lets a lasting failure page instead.
        expr: |
          count by (namespace) (
            increase(oracle_sidecar_log_lost_records_total[1h]) > 0
            or
            max_over_time(oracle_sidecar_log_lost_records_total[1h]) > 0
            unless oracle_sidecar_log_lost_records_total offset 1h
          )
          unless on (namespace) max_over_time(ALERTS{alertname="OracleLogWritesFailing", alertstate="firing"}[1h])
        for: 6m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $value }} sidecars lost records of their log within the last hour."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclelogrecordslost'

      - alert: OracleArchiveBacklog
        expr: max by (namespace) (oracle_sidecar_archive_backlog_age_seconds) > 1800
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "A log segment has waited {{ $value | humanizeDuration }} for the archive."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclearchivebacklog'

      # A sidecar shows 1 until it has looked, which this outlasts.
      - alert: OracleInputsOverdue
        expr: max by (namespace, place) (oracle_sidecar_inputs_overdue) == 1
        for: 1h
        labels:
          severity: ticket
        annotations:
          summary: "Inputs in log.{{ $labels.place }} may have outlasted log.keep_inputs_days."
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oracleinputsoverdue'

      - alert: OracleKillSwitchOn
        expr: max by (namespace) (oracle_sidecar_disabled) == 1
        for: 1h
        labels:
          severity: ticket
        annotations:
          summary: SIDECAR_DISABLED has been on for an hour.
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclekillswitchon'

      - alert: OracleReloadFailing
        expr: max by (namespace) (oracle_sidecar_config_reload_failing) == 1
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: The configuration on disk was refused, and the sidecar may not start again with it.
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oraclereloadfailing'

      - alert: OracleInternalErrors
        expr: max by (namespace) (oracle_sidecar_last_internal_error_timestamp_seconds > 0) > time() - 3600
        labels:
          severity: ticket
        annotations:
          summary: The sidecar met a bug of its own within the last hour, and failed open.
          runbook: '{{ range query "runbook:oracle_sidecar:info" }}{{ .Labels.url }}{{ end }}#oracleinternalerrors'
