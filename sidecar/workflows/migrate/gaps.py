"""A review of a successor's overrides, which asks only about those that no old label covers."""

from dataclasses import replace

from sidecar.core.errors import BadInput
from sidecar.workflows.migrate.succession import Succession
from sidecar.workflows.review.opening import ReviewRequest


def of_successor(request: ReviewRequest, succession: Succession) -> ReviewRequest:
    """Under the terms that `migrate` grades by."""
    given, shape, options = request.rule, request.query.shape, request.query.read_options
    is_respelt = options.spelling.renamed or options.spelling.outside
    if given.costs or given.thresholds or request.starts_afresh or options.conflicts or is_respelt:
        raise BadInput(
            "--to keeps the old gate's terms, so it takes no --cost, --thresholds, --new-plan or label flags"
        )
    scalar = given.scalar if request.names_scalar else None
    [inherited] = succession.inherited(request.question.id, given.max_harm, scalar)
    query = inherited.query()
    return replace(
        request,
        settings=succession.settings,
        decision=succession.decision,
        oracle=succession.new,
        rule=inherited.rule,
        names_scalar=True,
        query=replace(query, shape=replace(query.shape, where=[*query.shape.where, *shape.where])),
        wants_plan=True,
    )
