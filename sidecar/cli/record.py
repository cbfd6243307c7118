from pathlib import Path

from sidecar.cli import common
from sidecar.cli.common import loader_for, write_file
from sidecar.cli.options import NO_LABEL_OPTIONS, FileOptions, LabelOptions, moment
from sidecar.cli.terminal import say
from sidecar.core.encodings import pretty
from sidecar.core.errors import BadInput, Exit
from sidecar.evaluation.evidence import fixture
from sidecar.workflows.check import targets
from sidecar.workflows.check.contracts import passed_on
from sidecar.workflows.check.run import current_lock


def run(
    *logs: str,
    decision: str,
    out: Path,
    question: str | None = None,
    config: Path | None = None,
    oracle: str | None = None,
    where: list[str] | None = None,
    since: str | None = None,
    until: str | None = None,
    synthetic: bool = False,
    missing_at_random: bool = False,
    force: bool = False,
    labels: LabelOptions = NO_LABEL_OPTIONS,
) -> Exit:
    """Freeze graded consults as a fixture, with targets and a lock, for `sidecar check` and `serve --replay`.

    Args:
        logs: Log directories, segments or s3:// addresses. Default: the configuration's log.dir.
        decision: The decision to record.
        out: The fixture's directory. It will hold the inputs, so read it before you commit it.
        question: Which of the decision's questions, if it has several.
        config: The configuration file. Default: sidecar.toml.
        oracle: Which of the decision's oracles or their mirrors. Default: its first.
        where: NAME=VALUE, on model, own_version or grader. May be repeated.
        since: Only consults from this time: 2026-12-25T09:00 (UTC unless it has an offset), or 7d ago.
        until: Only consults before this time.
        synthetic: Mark the oracle's answers as made up.
        missing_at_random: State that the consults with an outcome are a random sample, not chosen by score or result.
        force: Replace a fixture that is there, its targets included.
    """
    common.require_extra("grade", "sidecar record")
    from sidecar.evaluation.evidence.reach import Cascades
    from sidecar.evaluation.evidence.sources import Query
    from sidecar.workflows.check.freeze import NotRecordable, freeze, with_mirror_promoted

    if not force and any(
        (out / name).exists() for name in (fixture.ABOUT, fixture.ROWS, fixture.TARGETS, fixture.LOCK)
    ):
        raise BadInput(f"{out} already holds a fixture; give --force to replace it and its targets")
    settings = loader_for(config).load()
    asked = settings.decision(decision)
    recorded, judge = asked.question(question), settings.oracle_of(asked, oracle)
    cascades = Cascades(settings)
    if is_mirror := judge.name not in asked.oracles:
        settings = with_mirror_promoted(settings, recorded, judge)
    query = Query(
        FileOptions().shape(where),
        question=recorded.name,
        since=moment("--since", since),
        until=moment("--until", until),
        read_options=labels.read_options(),
        cascades=cascades,
    )
    try:
        frozen, rows = freeze(
            logs or (str(settings.log.directory),),
            query,
            settings,
            recorded,
            judge,
            synthetic=synthetic,
            missing_at_random=missing_at_random,
        )
    except NotRecordable as cause:
        say(*str(cause).split("\n"), stderr=True)
        return Exit.DEFERRED

    for name, content in {**frozen.files(), fixture.TARGETS: targets.suggested(frozen.about, rows).encode()}.items():
        write_file(out / name, content)
    write_file(out / fixture.LOCK, pretty(current_lock(out, settings)))
    about = frozen.about
    say(f"Recorded {len(rows):,} graded consults of {about.model} in {out}, graded by {about.grader}.")
    if about.reviewed:
        say(
            f"Precision where it fires {targets.measure('override_precision', rows)}. A review's rows give no accuracy."
        )
    else:
        say(f"Accuracy {targets.measure('accuracy', rows)}; gain over the own answer {targets.gain(rows)}.")
    if asked.mode != "enforce" or judge.name not in (*recorded.gates, *recorded.references):
        what = "question" if recorded.name else "decision"
        say(f"The {what} does not enforce a gate, so these targets describe the own answer alone.")
    if about.after:
        say(f"These are only the cases that {' and '.join(about.after)} passes on to {judge.name}.")
    if unknown := passed_on(frozen, rows):
        say(f"The targets leave out {unknown}.")
    if is_mirror:
        place = f"comes right after {about.behind[-1]}" if about.behind else "is the decision's first oracle"
        say(f"{judge.name} is only a mirror so far. The fixture fits once it {place}.")
    say(
        f"Warning: {out / fixture.ROWS} holds these consults' inputs, keys and tags. Commit it only if they hold no "
        "personal data: neither log.keep_inputs_days nor `sidecar erase` reaches git history.",
        stderr=True,
    )
    say(f"Review {out / fixture.TARGETS}, then run: sidecar check {out}")
    return Exit.YES
