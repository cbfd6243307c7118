"""The promises that matter most, each with an edit that breaks it and the tests that must then fail."""

from typing import NamedTuple


class Mutant(NamedTuple):
    name: str
    #: Below sidecar/. `old` must be in it exactly once.
    file: str
    old: str
    new: str
    #: One or two quick node ids, below tests/. Each must fail.
    tests: list[str]


MUTANTS = [
    Mutant(
        "an oracle is waited for past the deadline",
        "runtime/oracles/oracle.py",
        "asyncio.timeout(",
        "asyncio.timeout(3 + ",
        [
            "serving/test_fail_open.py::test_answer_after_the_deadline_is_not_waited_for[decide]",
            "serving/test_fail_open.py::test_answer_after_the_deadline_is_not_waited_for[proxy]",
        ],
    ),
    Mutant(
        "a failure loses the own answer",
        "runtime/settling.py",
        "emitted=own,",
        'emitted=b"null",',
        ["serving/test_fail_open.py::test_failure_returns_own_answer_unchanged[raising]"],
    ),
    Mutant(
        "a drop-in caller gets the oracle's failure and no sentinel",
        "runtime/pipeline.py",
        "reason in (Reason.ANSWERED, Reason.BAD_REQUEST)",
        "True",
        ["serving/test_fail_open.py::test_drop_in_failure_is_a_sentinel[raising]"],
    ),
    Mutant(
        "agreements are not logged",
        "runtime/readers.py",
        "await self.log.record(",
        'consult.reason == "agreed" or await self.log.record(',
        ["serving/test_decide.py::test_agreements_and_suppressed_overrides_are_logged_with_their_scores"],
    ),
    Mutant(
        "a retired pin leaves its gauge down",
        "runtime/oracles/health.py",
        "self._retired_at = self.checked_at =",
        "self.checked_at =",
        ["serving/test_oracle_health.py::test_pin_gauge_holds_through_an_open_breaker_and_other_errors"],
    ),
    Mutant(
        "a gate applies below its threshold",
        "core/gate.py",
        "if clears else",
        "if True else",
        ["serving/test_fail_open.py::test_failure_returns_own_answer_unchanged[below threshold]"],
    ),
    Mutant(
        "a gate applies though its measurement key differs",
        "runtime/settling.py",
        "if misfit or why_withdrawn",
        "if why_withdrawn",
        ["serving/test_decide.py::test_hand_written_gate_fits_only_the_pin_and_what_it_resolves_to"],
    ),
    Mutant(
        "a withdrawn gate applies",
        "runtime/settling.py",
        "if misfit or why_withdrawn",
        "if misfit",
        ["watch/test_withdrawn.py::test_running_sidecar_gives_own_answers_again_and_goes_on_logging"],
    ),
    Mutant(
        "shadow overrides",
        "core/gate.py",
        'if mode != "enforce":',
        "if False:",
        ["serving/test_decide.py::test_shadow_replies_before_the_oracle_does_and_records_what_came_of_it"],
    ),
    Mutant(
        "one caller opens the breaker for all",
        "runtime/oracles/faults.py",
        "(Fault.ORACLE, Fault.ACCOUNT)",
        "(Fault.ORACLE, Fault.ACCOUNT, Fault.CALLER)",
        ["serving/test_known_faults.py::test_one_caller_cannot_trip_the_breaker_for_all"],
    ),
    Mutant(
        "a held key that the oracle echoes is passed on",
        "runtime/oracles/secrets.py",
        "(oracle.key,) if oracle.key else ()",
        "()",
        ["serving/test_leaks.py::test_echoed_secret_is_redacted_however_it_is_spelled"],
    ),
    Mutant(
        "a caller's key goes to a fallback at another origin",
        "server/drop_in.py",
        "if other.shares_origin(self._oracle):",
        "if True:",
        ["serving/test_drop_in_fallback.py::test_nothing_that_may_hold_a_caller_s_key_goes_to_another_origin[False]"],
    ),
    Mutant(
        "any token is accepted",
        "server/access.py",
        "return hmac.compare_digest(",
        "return bool(sent) or hmac.compare_digest(",
        [
            "serving/test_access.py::test_token_is_required_and_never_travels_on",
            "review/test_server.py::test_token_is_needed_for_a_case_under_any_host_name",
        ],
    ),
    Mutant(
        "a masked value is logged",
        "core/privacy.py",
        "text = hidden",
        "pass",
        ["serving/test_decide.py::test_mask_hides_values_from_the_log_but_not_from_the_oracle"],
    ),
    Mutant(
        "the oracle grades itself",
        "core/outcome.py",
        "return fold(grader)",
        "return False and fold(grader)",
        [
            "grading/test_logs.py::test_grader_can_be_left_out_and_the_oracle_may_not_be_one",
            "watch/test_watching.py::test_oracle_cannot_vouch_for_itself",
        ],
    ),
    Mutant(
        "the oldest outcome stands, and not its correction",
        "core/outcome.py",
        "max(rivals)",
        "min(rivals)",
        [
            "grading/test_logs.py::test_precedence_is_id_then_truth_then_the_latest",
            "watch/test_watching.py::test_correction_changes_the_figures_but_ends_no_withdrawal",
        ],
    ),
    Mutant(
        "one input under many keys is many cases",
        "core/case.py",
        "inputs.add(input_hash)",
        "pass",
        [
            "grading/test_verdicts.py::test_repeats_are_counted_but_are_not_evidence",
            "watch/test_watching.py::test_one_case_counts_once_however_often_it_comes",
        ],
    ),
    Mutant(
        "the sequential test passes at half its bar",
        "evaluation/grading/statistics.py",
        "share) >= math.log(bar)",
        "share) >= math.log(bar / 2)",
        ["grading/test_guarantees.py::test_exact_error_rate_over_every_sequence_of_a_thousand_rows"],
    ),
    Mutant(
        "the guard never withdraws a gate",
        "core/guard.py",
        "if is_alarming(level)",
        "if False",
        ["watch/test_watching.py::test_withdrawal_names_the_first_override_of_the_harm"],
    ),
    Mutant(
        "a gate whose outcomes are overdue is called holding",
        "core/guard.py",
        "Effect.HARMFUL if each is None",
        "Effect.BENEFICIAL if each is None",
        [
            "watch/test_state.py::test_pending_cases_do_not_outvote_reported_harm",
            "watch/test_state.py::test_whatever_outcomes_are_missing_a_gate_at_its_bar_is_never_holding[0]",
        ],
    ),
    Mutant(
        "people's decisions outside enforce_share do not judge a gate that acts alone",
        "workflows/watch/indexing.py",
        "(fires or logged.agree_with)",
        "logged.agree_with",
        ["watch/test_acting_alone.py::test_peoples_decisions_withdraw_it_and_the_cure_keeps_its_limit"],
    ),
    Mutant(
        "another model's answers judge a gate that was measured on agreement",
        "workflows/watch/judging.py",
        "measured.model in (None, *models)",
        "True",
        ["watch/test_agreement.py::test_mirror_that_gives_no_evidence_is_no_harm_and_soon_makes_it_blind"],
    ),
    Mutant(
        "withdrawing one question's gate withdraws, or spares, another's",
        "workflows/watch/judging.py",
        "outcome.question == self.question if",
        "True if",
        ["watch/test_questions.py::test_withdrawing_one_gate_leaves_the_other_in_force"],
    ),
    Mutant(
        "`check` passes a changed request",
        "workflows/check/requests.py",
        "!= row.request_hash",
        "is None",
        ["check/test_wire_changes.py::test_request_builder_that_returns_nothing_fails_with_a_cure"],
    ),
    Mutant(
        "text becomes a spreadsheet's formula",
        "core/text.py",
        "_FORMULA.match(value)",
        "False",
        [
            "core/test_spreadsheet.py::test_text_that_would_be_a_formula_stays_text",
            "review/test_sheet.py::test_formulas_stay_text",
        ],
    ),
    Mutant(
        "a later oracle is graded on cases that never reach it",
        "evaluation/evidence/reach.py",
        "are_all_told & ~is_kept",
        "are_all_told",
        ["cascade/test_later_oracle.py::test_only_the_cases_that_are_passed_on_count"],
    ),
    Mutant(
        "an oracle acts alone although it is wrong wherever the application is",
        "evaluation/evidence/meaning.py",
        "each._replace(own_answer=None, blank_own_answer=None)",
        "each",
        ["grading/test_acting_alone.py::test_own_answers_are_taken_to_abstain_so_that_a_wrong_agreement_is_an_error"],
    ),
    Mutant(
        "outcomes that a gate in force chose earn it a successor",
        "evaluation/grading/selection_bias.py",
        "grading.rule.acts_alone and _follows_the_gate(grading)",
        "False",
        ["grading/test_acting_alone.py::test_outcomes_that_a_gate_in_force_chose_are_never_taken_for_a_random_sample"],
    ),
    Mutant(
        "a file has its name before it is whole",
        "store/disk.py",
        "open(partial,",
        "open(partial := target,",
        ["store/test_disk.py::test_failed_sync_leaves_the_old_gate_and_nothing_else"],
    ),
    Mutant(
        "a cascade is earned on cases that the cheap answer chose",
        "evaluation/evidence/pairs_from_log.py",
        "(keeps_all OR passes_all_on)",
        "true",
        [
            "grading/test_agree_with.py::TestWhichConsultsCount::test_none_under_a_gate_that_does_not_say_which_were_drawn[True]"
        ],
    ),
    Mutant(
        "a cheap oracle's gate takes in a tie that was not counted",
        "evaluation/grading/agreement.py",
        'past_noise(each, ">", self.scores)',
        "first_over",
        [
            "grading/test_agree_with.py::TestFalseShips::test_written_gate_does_not_fire_on_a_tie_that_float_noise_split[0.7]"
        ],
    ),
    Mutant(
        "a cascade ships though its two calls do not fit in the deadline",
        "evaluation/grading/agreement.py",
        "int((among & self.is_late).sum())",
        "0",
        ["grading/test_agree_with.py::TestDeadline"],
    ),
    Mutant(
        "inputs outlast log.keep_inputs_days",
        "store/aging.py",
        "return without_content(line)",
        "return line",
        ["store/test_aging.py::test_old_records_lose_their_content_and_nothing_else"],
    ),
    Mutant(
        "a cursor loses its place in a rewritten segment",
        "store/following.py",
        "(erasure.was(line) or (len(line),))[0]",
        "len(line)",
        ["erased/test_cursors.py::test_cursor_holds_over_aging_and_two_erasures_of_any_line"],
    ),
    Mutant(
        "erasing tags takes harm out of a segment",
        "evaluation/evidence/from_log.py",
        '" if tag else holds',
        '" if False else holds',
        ["erased/test_results.py::test_erasing_tags_neither_hides_a_segments_harm_nor_lends_it_anothers_fixes"],
    ),
    Mutant(
        "the watcher's index keeps an erased key in its unused space",
        "workflows/watch/index.py",
        'database.execute("VACUUM")',
        "pass",
        ["erased/test_index.py::test_forgetting_leaves_no_byte_and_no_index_of_an_earlier_layout"],
    ),
    Mutant(
        "only an exchange's first call counts towards the budget",
        "runtime/oracles/oracle.py",
        "if self.budget and call.is_question:",
        'if self.budget and kind == "first":',
        [
            "serving/test_budget.py::test_retry_counts_and_one_that_is_refused_leaves_the_oracles_own_failure",
            "serving/test_budget.py::test_mirrors_stop_before_consults_do",
        ],
    ),
    Mutant(
        "a process spends more than it has leased",
        "runtime/oracles/lease.py",
        "min(day.held, share * self.cap - day.others)",
        "share * self.cap - day.others",
        [
            "serving/test_budget_under_load.py::test_with_the_store_down_replies_are_on_time_and_the_count_outlives_it[kill-start]"
        ],
    ),
    Mutant(
        "each process has the whole cap",
        "core/budget.py",
        "sum(self.leases.values()) - self.leases.get(holder, 0)",
        "0",
        ["serving/test_budget.py::test_count_outlives_a_restart_and_a_clean_stop_hands_the_lease_back"],
    ),
    Mutant(
        "a clock that steps back renews the budget",
        "core/budget.py",
        "newer.day < self.day",
        "newer.day != self.day",
        [
            "serving/test_budget_under_load.py::test_midnight_gives_one_more_cap_and_clocks_that_lag_or_step_back_give_none"
        ],
    ),
    Mutant(
        "a store that comes back empty forgets what stopped replicas spent",
        "runtime/oracles/lease.py",
        ".joined(self._seen)",
        "",
        [
            "serving/test_budget_under_load.py::test_with_the_store_down_replies_are_on_time_and_the_count_outlives_it[kill-start]"
        ],
    ),
    Mutant(
        "a call reserves nothing for its tokens",
        "runtime/oracles/budget.py",
        "self._of_a_call + for_tokens)",
        "self._of_a_call)",
        ["serving/test_budget.py::TestMoney::test_call_with_no_usage_keeps_its_estimate_and_the_log_says_so"],
    ),
    Mutant(
        "an erasure rewrites before it has noted anything",
        "workflows/erase/run.py",
        "self.journal.save(self.journal_path)",
        "pass",
        ["erase/test_interruptions.py::test_an_unfinished_erasure_fails_the_check_and_takes_in_a_late_outcome"],
    ),
    Mutant(
        "an erasure leaves the other consults of a key",
        "workflows/erase/search.py",
        "self.keys.update(filter(None, [links.key]))",
        "pass",
        ["erase/test_selection.py::test_a_text_in_an_outcome_brings_its_consult"],
    ),
    Mutant(
        "a segment is rewritten under its writer",
        "store/rewriting.py",
        "except BlockingIOError:\n        return False",
        "except BlockingIOError:\n        return True",
        ["erase/test_interruptions.py::test_a_writer_that_does_not_hand_over_is_named_and_loses_nothing"],
    ),
]
