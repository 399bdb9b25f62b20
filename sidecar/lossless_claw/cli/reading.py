"""Commands that only read. Slow libraries are imported by the commands that need them."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from click import Group, argument, option

from lossless_claw import times, tokens
from lossless_claw.cli import draw
from lossless_claw.cli.common import db_option, find, json_option, opened, session_option, show, warn
from lossless_claw.errors import InputError, LcmError, StoreError
from lossless_claw.messages import Json, json_bytes
from lossless_claw.operate import status as statuses
from lossless_claw.store import ledger, summaries
from lossless_claw.store import sessions as store
from lossless_claw.store.problems import Problems

if TYPE_CHECKING:
    from lossless_claw.recall.reader import Reader

app = Group()


@app.command(epilog="Example: lcm status --json")
@session_option
@db_option
@json_option
def status(session: str | None, db: Path | None, as_json: bool) -> None:
    """Show what is stored, the last context, the summaries, spend and problems."""
    try:
        with opened(db) as (database, place):
            report = statuses.collect(
                database, place.host_config, store.named(database, session)[-1] if session else None
            )
    except StoreError:
        place = find(db, look=False)
        for line in statuses.problem_lines(list(Problems(place.path).all().values()), place.settings):
            warn(line)
        raise
    show(report, statuses.render(report, place.settings), as_json)


@app.command(epilog="Example: lcm sessions --limit 10")
@option("--limit", default=50, show_default=True)
@db_option
@json_option
def sessions(limit: int, db: Path | None, as_json: bool) -> None:
    """List sessions, the most recent first. A limit of -1 lists all."""
    with opened(db) as (database, place):
        found = [statuses.describe_session(session) for session in store.recent(database, limit)]
    lines = [
        f"{s['number']:>6}  {times.local(s['updated'], place.settings.zone) if s['updated'] else '':16}  "
        f"{s['messages']:>9,}  {s['state']:8} {s['key']}"
        for s in found
    ]
    show(found, "\n".join([f"{'number':>6}  {'last message':16}  {'messages':>9}  {'state':8} key", *lines]), as_json)


@app.command(epilog="Example: lcm tree agent:main:main --levels 2")
@argument("session", required=False)
@option("--levels", default=3, show_default=True)
@db_option
@json_option
def tree(session: str | None, levels: int, db: Path | None, as_json: bool) -> None:
    """Draw a session's summary DAG. With no session, the most recent one's."""
    with opened(db) as (database, place):
        found = store.named(database, session)[-1:] if session else store.recent(database, 1)
        roots = [root for one in found for root in summaries.roots(database, one.n)]
        title = "".join(f"{one.key}: {one.messages:,} messages" for one in found) or "Nothing is stored yet."
        lines = [] if as_json else draw.tree(database, roots, levels, place.settings.zone)
        show(draw.nested(database, roots, levels) if as_json else None, "\n".join([title, *lines]), as_json)


@contextmanager
def _reader(db: Path | None, session: str | None, most: int) -> Iterator["Reader"]:
    from lossless_claw.recall.reader import Reader, Room
    from lossless_claw.recall.scope import operator_scope

    with opened(db) as (database, place), database.snapshot():
        room = Room(most, 4 * most, tokens.rough_count)
        yield Reader(database, place.settings, operator_scope(database, session), room)


def _show_page(text: str, images: list[Json], as_json: bool) -> None:
    show({"text": text, "images": images}, text, as_json)


@app.command(epilog="Examples: lcm grep 'why did we drop Redis?' · lcm grep 'E\\d{4}' --since yesterday")
@argument("pattern")
@session_option
@option("--mode", default="auto", help="auto, full_text or regex.")
@option("--scope", default="both", help="both, messages, summaries or files.")
@option("--since", help="Such as 2026-03-14, yesterday or 3 days ago.")
@option("--before", help="Likewise.")
@option("--limit", default=200, help="The most results.")
@option("--offset", default=0, help="For the next page.")
@db_option
@json_option
def grep(session: str | None, db: Path | None, as_json: bool, **given: object) -> None:
    """Search all sessions, or one, for a question, words, a name, a "phrase" or a regex.

    Exits with 1 when nothing matches.
    """
    from lossless_claw.recall import grep as search
    from lossless_claw.recall.requests import Grep, parse

    request = parse(Grep, given)
    with _reader(db, session, search.PAGE_TOKENS) as reader:
        _show_page(text := search.grep(reader, request), [], as_json)
    sys.exit(1 if text.startswith("No ") else 0)


@app.command(epilog="Example: lcm describe msg_1_42")
@argument("id", default="")
@session_option
@db_option
@json_option
def describe(id: str, session: str | None, db: Path | None, as_json: bool) -> None:
    """Show a summary or a message, by its sum_ or msg_ id. With no id, how a session's context is laid out."""
    from lossless_claw.recall import describe as describing
    from lossless_claw.recall.requests import Describe

    with _reader(db, session, 12_000) as reader:
        _show_page(*describing.describe(reader, Describe(id=id)), as_json)


@app.command(epilog="Example: lcm expand msg_1_42 --through msg_1_60")
@argument("id")
@option("--through", help="Read on to this message.")
@option("--start-at", "startAt", help="Under a summary: the message to go on from.")
@option("--offset", default=0, help="Start at this character.")
@option("--start-line", "startLine", default=1)
@option("--end-line", "endLine", default=0)
@option("--tokens", "most", default=1_000_000, help="The size of a page.")
@db_option
@json_option
def expand(most: int, db: Path | None, as_json: bool, **given: object) -> None:
    """Print the original messages under a summary, or one message."""
    from lossless_claw.recall import expand as expanding
    from lossless_claw.recall.requests import Expand, parse

    with _reader(db, None, most) as reader:
        _show_page(*expanding.expand(reader, parse(Expand, given | {"tokenCap": most})), as_json)


@app.command(epilog="Example: lcm export agent:main:main > main.jsonl")
@argument("session", required=False)
@db_option
@json_option
def export(session: str | None, db: Path | None, as_json: bool) -> None:
    """Write sessions to standard output as a transcript, which is JSON Lines with or without --json."""
    from lossless_claw.store import files

    with opened(db) as (database, _), database.snapshot():
        for one in store.named(database, session) if session else store.select(database):
            sys.stdout.buffer.writelines(json_bytes(f"{line}\n") for line in files.export(database, one))


@app.command(epilog="Example: lcm wait --timeout 60")
@option("--timeout", default=3600.0, show_default=True, help="Seconds.")
@db_option
@json_option
def wait(timeout: float, db: Path | None, as_json: bool) -> None:
    """Return once no running engine has background work. Work that waits for a failing model does not count."""
    deadline = time.monotonic() + timeout
    if find(db).path.exists():
        with opened(db) as (database, _):
            while ledger.is_busy(database):
                if time.monotonic() > deadline:
                    raise LcmError(f"Still working after {timeout:g} s. `lcm status` shows any problem.")
                time.sleep(0.02)
    if as_json:
        show({"idle": True}, "", as_json)


@app.command(epilog="Example: lcm browse agent:main:main")
@argument("session", required=False)
@db_option
def browse(session: str | None, db: Path | None) -> None:
    """Look through sessions, summaries and messages in the terminal."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("The viewer needs a terminal. In a script, use `lcm tree`, `lcm grep` or `lcm expand`.")
    from lossless_claw.cli.browse import Browser

    with opened(db) as (database, place):
        Browser(database, place.settings, store.named(database, session)[-1] if session else None).run()
