from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from sidecar.cli.common import configured_log, loader_for, log_settings
from sidecar.cli.terminal import VERDICT_STYLES, console, print_json, say
from sidecar.config.settings import Settings
from sidecar.core.errors import BadInput, Exit
from sidecar.core.text import count_of
from sidecar.workflows.erase.journal import Counts
from sidecar.workflows.erase.run import Report, Request, erase
from sidecar.workflows.erase.selector import Selector


def run(
    *sources: str,
    key: list[str] | None = None,
    id: list[str] | None = None,
    tag: list[str] | None = None,
    containing: list[str] | None = None,
    config: Path | None = None,
    state: Path | None = None,
    dry_run: bool = False,
    yes: bool = False,
    json: bool = False,
) -> Exit:
    """Remove a person's data from logs, archives and fixtures, for good. Sidecars may keep running.

    Selectors may be repeated, and a record that matches any of them is erased. So are all consults with its key, and
    their outcomes, mirrors and backfills. Answers, scores and truths stay, so no verdict moves. If it is interrupted,
    run the same command again. Exits 1 if anything is left, and 3 if --containing met inputs that it cannot search.

    Args:
        sources: Log directories, s3:// archives and fixtures. Default: the configuration's log.dir and log.archive.
        key: The consults and outcomes with this key. Selectors may be repeated, and any one of them is enough.
        id: The consult with this id. Any selected consult brings all that share its key.
        tag: NAME=VALUE. The consults with this tag.
        containing: The records that hold this text, even within a word, in capitals or not, however JSON escaped it.
        config: The configuration file. Default: sidecar.toml, if there is one.
        state: The directory of the watcher's index, if `watch` was given one.
        dry_run: Only count. Exits 1 if anything is left to erase, and 3 if --containing met hidden inputs.
        yes: Go ahead although a selector is empty, or selects most of the log.
        json: Print JSON.
    """
    selector = Selector(key or (), id or (), tag or (), containing or ())
    if not sources:
        log = log_settings(config)
        # A machine that only reads the archive has no log.dir.
        sources = (str(log.directory),) * (log.directory.exists() or not log.archive)
        sources += (log.archive,) if log.archive else ()

    def settings_for(fixture: Path) -> Settings | None:
        with suppress(BadInput, PermissionError):
            return loader_for(config, fixture).load()
        return None

    configured = None
    # Under `sudo -u`, the working directory is often another user's.
    with suppress(PermissionError):
        configured = configured_log(config)
    request = Request(
        sources=sources,
        selector=selector,
        dry_run=dry_run,
        is_sure=yes,
        state=state,
        log_directory=configured.directory if configured else None,
        archive=configured.archive if configured else None,
        settings_for=settings_for,
    )
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    stderr = console(stderr=True)
    with Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as bar:
        task = bar.add_task("Listing", total=None)

        def progress(doing: str, total: int) -> Callable[[], None]:
            bar.reset(task, description=doing, total=total)
            return lambda: bar.advance(task)

        report = erase(request, progress)
    if json:
        print_json(report)
    else:
        _show(report, sources)
    return report.exit


def _show(report: Report, sources: tuple[str, ...]) -> None:
    counts = ((getattr(report, kind), kind[:-1].replace("_", " ")) for kind in Counts.__struct_fields__)
    what = ", ".join(count_of(count, noun) for count, noun in counts if count)
    if what:
        places = (len(report.segments), "segment"), (len(report.fixtures), "fixture")
        where = " and ".join(count_of(count, noun) for count, noun in places if count)
        say(f"{'Would erase' if report.dry_run else 'Erased'} {what}, in {where}.", style="bold")
        if report.keys:
            say(f"The consults have {count_of(report.keys, 'distinct key')}.")
        if report.examples:
            say(f"Check that these are the person's: {', '.join(report.examples)}", unbroken=True)
    elif not (report.left or report.fixtures or report.indexes or report.journal):
        nothing = (
            "Nothing was found, but some inputs are hidden" if report.hidden_inputs else "Nothing is left to erase"
        )
        say(f"{nothing} (searched: {', '.join(sources)}).", style="bold")
    say(*report.notes)
    say(*(f"{'Would purge' if report.dry_run else 'Purged'} the watcher's index {each}." for each in report.indexes))
    if report.shared_inputs:
        say(
            f"Other consults have the very same input as {report.shared_inputs:,} of these. They stay as they are, and "
            "so does the hash that they share. --containing erases a text whoever sent it."
        )
    if report.shared_answers:
        say(
            f"Kept {count_of(report.shared_answers, 'free-text value')}, such as an option by request, that other "
            "records have too. Each goes when the last of those is erased."
        )
    say(*(f"The record of this erasure is {each}." for each in report.records), unbroken=True)
    if report.hidden_inputs:
        say(
            f"Could not search the input of {count_of(report.hidden_inputs, 'consult')}: it is masked, hashed or aged "
            "out. Select those by --key, --id or --tag.",
            style=VERDICT_STYLES[Exit.DEFERRED],
        )
    if report.left:
        say("", "Not erased:", style=VERDICT_STYLES[Exit.NO])
        say(*(f"- {each}" for each in report.left), unbroken=True)
    if report.journal:
        say(f"This erasure is unfinished. Run the same command again; until then, keep {report.journal} private.")
    say("", "Out of its reach:")
    say(*(f"- {each}" for each in report.not_reached), unbroken=True)
