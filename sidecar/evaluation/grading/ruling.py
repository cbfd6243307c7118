"""What grading concludes, and why. `report` puts it into words."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from sidecar.core.errors import Exit
from sidecar.core.gate import Gate
from sidecar.evaluation.grading.counting import Grading


class Verdict(StrEnum):
    CANNOT_GRADE = "cannot_grade"
    CENSORED = "censored"
    DOES_NOT_HELP = "does_not_help"
    ONE_SIDE_EMPTY = "one_side_empty"
    NO_GAP = "no_gap"
    NOT_ENOUGH_ROWS = "not_enough_rows"
    SHIP = "ship"

    @property
    def is_in_doubt(self) -> bool:
        """The evidence itself is, so more of the same would not settle it."""
        return self in (Verdict.CANNOT_GRADE, Verdict.CENSORED)

    @property
    def exit(self) -> Exit:
        if self is Verdict.SHIP:
            return Exit.YES
        return Exit.NO if self in (Verdict.NO_GAP, Verdict.DOES_NOT_HELP) else Exit.DEFERRED


class Cause(Enum):
    NO_OUTCOME = auto()
    NO_OWN_ANSWER = auto()
    NO_MODEL = auto()
    NO_GRADER = auto()
    ORACLE_IS_GRADER = auto()
    SINGLE_CLASS = auto()
    NO_SCORE = auto()
    ONE_SIDED_SCORE = auto()
    UNPLACED_LABELS = auto()
    UNPLACED_OWN_ANSWER = auto()
    NEEDS_TRUTHS = auto()
    HARM_UNDETERMINED = auto()
    EXCERPT = auto()
    WITHDRAWN = auto()
    REFERENCE_IS_GATED = auto()

    NO_AGREEMENT = auto()
    ONLY_APPLIED = auto()
    SELECTED = auto()
    AGREEMENTS_MOSTLY_WRONG = auto()
    SELECTED_BY_SCORE = auto()
    SELECTED_BY_ANSWER = auto()
    SELECTED_BY_ANOTHER_ORACLE = auto()
    SELECTED_BY_THE_GATE = auto()
    NOTHING_TO_COMPARE = auto()
    NEWEST_LOOK_HARMFUL = auto()

    UNDER_COMMONEST_CLASS = auto()
    TOO_HARMFUL = auto()
    TURNED_HARMFUL = auto()
    TOO_SLOW = auto()

    ONE_SIDE_EMPTY = auto()
    NO_GAP = auto()
    TOO_FEW = auto()
    REPEATS_HARMED = auto()
    SAVES_NOTHING = auto()
    MAY_BE_TOO_SLOW = auto()
    TOO_FEW_LABELS = auto()
    POOL_LABELLED = auto()

    FREE_INTERVAL = auto()
    UNDER_MAX_HARM = auto()


# The rest are why a group cannot be graded.
_VERDICTS = {
    **dict.fromkeys((Cause.NO_AGREEMENT, Cause.ONLY_APPLIED, Cause.NEWEST_LOOK_HARMFUL), Verdict.CENSORED),
    **dict.fromkeys(
        (Cause.SELECTED, Cause.SELECTED_BY_ANOTHER_ORACLE, Cause.AGREEMENTS_MOSTLY_WRONG), Verdict.CENSORED
    ),
    **dict.fromkeys((Cause.SELECTED_BY_SCORE, Cause.SELECTED_BY_ANSWER, Cause.NOTHING_TO_COMPARE), Verdict.CENSORED),
    Cause.SELECTED_BY_THE_GATE: Verdict.CENSORED,
    **dict.fromkeys((Cause.UNDER_COMMONEST_CLASS, Cause.TOO_HARMFUL, Cause.TURNED_HARMFUL), Verdict.DOES_NOT_HELP),
    Cause.TOO_SLOW: Verdict.DOES_NOT_HELP,
    Cause.MAY_BE_TOO_SLOW: Verdict.NOT_ENOUGH_ROWS,
    Cause.ONE_SIDE_EMPTY: Verdict.ONE_SIDE_EMPTY,
    Cause.NO_GAP: Verdict.NO_GAP,
    **dict.fromkeys((Cause.TOO_FEW, Cause.REPEATS_HARMED, Cause.SAVES_NOTHING), Verdict.NOT_ENOUGH_ROWS),
    **dict.fromkeys((Cause.TOO_FEW_LABELS, Cause.POOL_LABELLED), Verdict.NOT_ENOUGH_ROWS),
    **dict.fromkeys((Cause.FREE_INTERVAL, Cause.UNDER_MAX_HARM), Verdict.SHIP),
}


@dataclass(frozen=True)
class Ruling:
    cause: Cause
    #: The gate that ships; or, under another verdict, the one that the cause is about.
    gate: Gate | None = None
    #: It ships only if the overrides that have no outcome are like those that have one.
    assumes_missing_at_random: bool = False
    #: Only from a threshold that is on course to pass.
    more_rows: int | None = None
    #: In looking for one, the overrides that have no outcome were taken as harmful.
    takes_unlabelled_as_harm: bool = False
    #: The row at which the harm began.
    since_row: int | None = None
    grader: str | None = None
    #: An own answer, and the class that it may be another name for.
    may_name: tuple[int, int] | None = None
    #: With costs: the ruling on each stratum and, unless a gate ships, the stratum that this one is about.
    strata: tuple[tuple[Grading, "Ruling"], ...] = ()
    about: Grading | None = None

    @property
    def verdict(self) -> Verdict:
        return _VERDICTS.get(self.cause, Verdict.CANNOT_GRADE)

    @property
    def shipped(self) -> Gate | None:
        return self.gate if self.verdict is Verdict.SHIP else None
