"""Commands that bring history in, copy it, check it and erase it."""

import re
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from click import Group, argument, option

from lossless_claw import messages, times
from lossless_claw.cli.common import (
    PATH,
    db_option,
    explained,
    find,
    json_option,
    opened,
    progress,
    session_option,
    show,
    warn,
    yes_option,
)
from lossless_claw.errors import InputError, StoreError
from lossless_claw.host_config import state_dir
from lossless_claw.operate.status import counted
from lossless_claw.store import events
from lossless_claw.store.location import identify

app = Group()
PREVIEW = "Nothing was changed. Add --yes to do it."


def _is_database(path: Path) -> bool:
    with closing(path.open("rb")) as file:
        return file.read(15) == b"SQLite format 3" or path.suffix in (".db", ".sqlite")


@app.command("import", epilog="Examples: lcm import sessions/*.jsonl · lcm import ~/.openclaw/lcm.db")
@argument("paths", metavar="FILE...", nargs=-1, required=True, type=PATH)
@db_option
@json_option
def import_(paths: list[Path], db: Path | None, as_json: bool) -> None:
    """Store transcripts, archives or the TypeScript plugin's lcm.db. It is safe to repeat.

    Exits with 1 if a line or a large file had to be left out.
    """
    from lossless_claw.store import files

    for path in paths:
        if not path.is_file():
            raise (StoreError if path.suffix == ".db" else InputError)(f"{path} is missing, or is not a file.")
    databases = {path: identify(path) for path in paths if _is_database(path)}
    for path, kind in databases.items():
        if kind != "peer":
            hint = "Use `lcm restore` for it" if kind == "ours" else "Only the TypeScript plugin's can be imported"
            raise StoreError(f"The database {path} is {'one of ours' if kind == 'ours' else kind}. {hint}.")
    result = files.Imported()
    total = None if databases else sum(path.stat().st_size for path in paths)
    with opened(db, create=True) as (database, place), progress("Importing", total) as advance:
        for path in paths:
            if path in databases:
                from lossless_claw.switch import importer

                importer.import_peer(database, place.settings, path, state_dir(), result, advance)
            else:
                files.import_file(database, place.settings, path, result, advance)
    for problem in result.problems:
        warn(problem)
    left_out = f" {result.left_out} ignored or incognito sessions were left out." if result.left_out else ""
    show(
        asdict(result),
        f"Stored {counted(result.messages, 'new message')} from {counted(result.sessions, 'session')}.{left_out}",
        as_json,
    )
    sys.exit(1 if result.problems else 0)


@app.command(epilog="Example: lcm verify")
@option("--reindex", is_flag=True, help="First build the search index again.")
@db_option
@json_option
def verify(reindex: bool, db: Path | None, as_json: bool) -> None:
    """Check the database, and that every summary leads to all its sources. Exits with 1 if not."""
    from lossless_claw.store.reindex import rebuild
    from lossless_claw.store.verify import faults

    with opened(db) as (database, _), progress("Checking") as advance:
        if reindex:
            rebuild(database, advance)
        found = faults(database)
    show(
        {"ok": not found, "faults": found}, "\n".join(f"Fault: {fault}" for fault in found) or "All is sound.", as_json
    )
    sys.exit(1 if found else 0)


@app.command(epilog="Example: lcm backup /backups/lcm.db")
@argument("target", required=False, type=PATH)
@db_option
@json_option
def backup(target: Path | None, db: Path | None, as_json: bool) -> None:
    """Take a consistent copy, while the gateway runs. TARGET is a new file or a folder; by default, the database's."""
    from lossless_claw.store.backup import back_up

    with opened(db) as (database, _), progress("Copying"):
        made = back_up(database, target)
    show({"backup": str(made)}, f"Backed up to {made}", as_json)


@app.command(epilog="Example: lcm restore /backups/lcm.db")
@argument("source", type=PATH)
@db_option
@json_option
def restore(source: Path, db: Path | None, as_json: bool) -> None:
    """Bring a backup back. What it replaces is kept, and later turns are read again from the host."""
    from lossless_claw.store import backup as backups

    try:
        path = find(db).path
    except StoreError:  # too damaged to tell whose it is; it is set aside whole
        path = find(db, look=False).path
    with explained(path), progress("Restoring"):
        kept = backups.restore(source, path)
    show(
        {"database": str(path), "replaced": kept and str(kept)},
        f"Restored {path}." + (f" Its old contents are in {kept}." if kept else ""),
        as_json,
    )


def _bytes(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(i?)b?", text.strip().lower())):
        raise InputError(f"Cannot read the size {text!r}. Write it like 500MB or 2GB.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


@app.command(epilog="Examples: lcm prune --older-than 180d --archive old.jsonl --yes · lcm prune -s 'agent:*:cron:**'")
@option("--older-than", default="", help="An age such as 90d, or a date.")
@option("--session", "-s", "patterns", multiple=True, help="A session key pattern.")
@option("--target-size", default="", help="Such as 500MB. The oldest messages go first.")
@option("--archive", type=PATH, help="First save what goes to this file, which lcm import reads.")
@yes_option
@db_option
@json_option
def prune(
    older_than: str,
    patterns: list[str],
    target_size: str,
    archive: Path | None,
    yes: bool,
    db: Path | None,
    as_json: bool,
) -> None:
    """Remove old messages and give the space back. Live context is spared."""
    from lossless_claw.operate import prune as pruning
    from lossless_claw.store import erase

    if not (older_than or patterns or target_size):
        raise InputError("Say what to prune: --older-than, --session or --target-size.")
    if older_than.strip().isdecimal():
        raise InputError(f"Give --older-than a unit, such as {older_than.strip()}d.")
    with opened(db) as (database, place), progress("Pruning") as advance:
        before = times.parse(older_than, place.settings.zone) if older_than else None
        cuts = pruning.plan(database, place.settings, before, patterns, _bytes(target_size) if target_size else None)
        size = database.bytes_used()
        if yes and cuts:
            if archive:
                pruning.archive(database, cuts, archive)
            pruning.apply(database, cuts, advance)
            erase.scrub(database, advance)
        after = database.bytes_used()
    rows = [{"key": cut.session.key, "messages": cut.messages, "whole": cut.whole} for cut in cuts]
    lines = [f"{cut.messages:>9,}  {cut.session.key}{' (all of it)' if cut.whole else ''}" for cut in cuts[:50]]
    count = sum(cut.messages for cut in cuts)
    done = f"Pruned {count:,} messages: {size / 1e6:,.1f} MB to {after / 1e6:,.1f} MB."
    last = (
        "Nothing to prune outside live context."
        if not cuts
        else done
        if yes
        else f"{count:,} messages would go. {PREVIEW}"
    )
    show({"done": yes, "messages": count, "sessions": rows, "bytes": after}, "\n".join([*lines, last]), as_json)


@app.command(epilog="Examples: lcm forget --matching 'hunter2' --yes · lcm forget --session agent:main:old")
@session_option
@option("--matching", help="Every message that holds this text, in any case.")
@yes_option
@db_option
@json_option
def forget(session: str | None, matching: str | None, yes: bool, db: Path | None, as_json: bool) -> None:
    """Erase messages for good, with their copies and all that was derived from them."""
    from lossless_claw.operate import forget as forgetting

    if session is None and matching is None:
        raise InputError("Say what to forget: --session or --matching.")
    with opened(db) as (database, place), progress("Forgetting") as advance:
        doomed = forgetting.find(database, session, matching, advance)
        samples = [] if yes else events.load(database, sorted(doomed.keys)[:10]).values()
        lines = [f"{stored.id} {' '.join(messages.text_of(stored.message)[:100].split())}" for stored in samples]
        if yes:
            forgetting.apply(database, place.settings, doomed, advance)
    elsewhere = [
        "OpenClaw's own transcripts, logs and memory files (delete the session there)",
        "backups, archives and exports"
        + "".join(f", {path}" for path in sorted(place.path.parent.glob(f"{place.path.name}.*-*"))),
        "the TypeScript plugin's lcm.db and lcm-files, if you used it" + (f": {place.peer}" if place.peer else ""),
    ]
    counts = f"{counted(len(doomed.keys), 'event')} and {counted(len(doomed.summaries), 'summary')}"
    lines += [f"Erased {counts}." if yes else f"{counts} would be erased. {PREVIEW}", "It may still be held by:"]
    data = {"done": yes, "events": len(doomed.keys), "summaries": len(doomed.summaries), "stillHeldBy": elsewhere}
    show(data, "\n".join([*lines, *(f"- {holder}" for holder in elsewhere)]), as_json)
