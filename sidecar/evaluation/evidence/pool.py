"""A plan's pool among a group's rows: overrides, one a case, in an order that no label has touched."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import UNSET

from sidecar.core.case import place
from sidecar.core.effect import Effect
from sidecar.core.errors import BadInput
from sidecar.core.plan import Plan
from sidecar.evaluation.evidence.cases import NONE, Group, Ints, first_of_each_case, key_hash

#: The grader of an erased case that has no label.
_NOBODY = "(erased)"


def plan_for(group: Group, plans: Sequence[Plan]) -> Plan | None:
    """The newest. One from before a withdrawal has served its purpose, and a fixture has none."""
    if group.join_keys is None:
        return None
    since = group.probation.since
    for plan in reversed(plans):
        if not plan.measured_on.difference(group.id):
            return plan if since is None or plan.ts > since else None
    return None


def check_own_answer(plan: Plan, given: tuple[str | None] | None) -> None:
    """A pool holds the overrides of one own answer, so it is no sample of another's."""
    if given and plan.own_answer is not UNSET and given != (plan.own_answer,):
        flag = "--own-abstains" if plan.own_answer is None else f"--own-answer {plan.own_answer!r}"
        raise BadInput(f"the review was planned with {flag}. Give that, or run `sidecar review --new-plan`")


def with_plan(group: Group, plan: Plan) -> Group:
    """Consults that are not here, through expiry or a filter, are passed over. What is left is as random."""
    assert group.join_keys
    if (plan.after or {}) != group.after:
        note = (
            "A review was planned behind other gates than these rows are, so its pool is no sample of them. "
            "`sidecar review` draws a new order, in which its labels count again."
        )
        pool, blocks = np.empty(0, dtype=np.int64), np.full(len(group), NONE)
        return replace(group, pool=pool, blocks=blocks, is_reviewed=True, notes=[*group.notes, note])
    ids, wanted = group.join_keys().answered["id"], np.fromiter(map(key_hash, plan.pool), np.uint64)
    order = np.argsort(ids, kind="stable")
    rows = order[np.minimum(np.searchsorted(ids, wanted, sorter=order), len(ids) - 1)]
    places = np.flatnonzero((ids[rows] == wanted) & group.answers.is_override[rows])
    # Two reviewers may each have added the same case.
    places = places[first_of_each_case(group.keys[rows[places]], group.inputs[rows[places]])]
    blocks = np.full(len(group), NONE)
    blocks[rows[places]] = np.searchsorted(plan.block_ends, places, side="right")
    return with_lost_inputs(replace(group, pool=rows[places], blocks=blocks, is_reviewed=True), plan)


def with_lost_inputs(group: Group, plan: Plan) -> Group:
    """Under this plan, and what it says of the cases that could not be shown to a grader."""
    if not (plan.erased or plan.passed_over):
        return replace(group, plan=plan)
    assert group.join_keys
    ids, effect = group.join_keys().answered["id"], group.answers.effect
    is_erased, is_passed_over = (
        np.isin(ids, np.fromiter(map(key_hash, each or ()), np.uint64)) for each in (plan.erased, plan.passed_over)
    )
    is_erased &= (effect == NONE) | (effect > Effect.BOTH_WRONG)
    return replace(
        group,
        plan=plan,
        is_passed_over=is_passed_over,
        answers=replace(group.answers, effect=np.where(is_erased, np.int8(Effect.CANNOT_TELL), effect)),
        grader=np.where(is_erased & (effect == NONE), len(group.graders), group.grader),
        graders=[*group.graders, _NOBODY],
    )


def with_block(group: Group, block: Ints) -> Group:
    """With these rows at the end of its pool."""
    blocks = np.full(len(group), NONE) if group.blocks is None else group.blocks.copy()
    blocks[block] = blocks.max() + 1
    return replace(group, pool=block if group.pool is None else np.concatenate([group.pool, block]), blocks=blocks)


def next_block(group: Group, overrides: Ints, pool: Ints, seed: str) -> Ints:
    """Those of the overrides whose case is not in the pool yet, shuffled."""
    rows = np.concatenate([pool, np.setdiff1d(overrides, pool)])
    rows = rows[len(pool) :][first_of_each_case(group.keys[rows], group.inputs[rows])[len(pool) :]]
    cases = zip(group.keys[rows].tolist(), group.inputs[rows].tolist(), strict=True)
    places = [bytes.fromhex(group.places.get(case, {}).get(seed, "")) or place(seed, *case) for case in cases]
    return rows[sorted(range(len(rows)), key=places.__getitem__)]
