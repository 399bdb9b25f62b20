"""Commands that only read. Slow libraries are imported by the commands that need them."""

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from lossless_claw import times, tokens
from lossless_claw.cli import draw
from lossless_claw.cli.common import AsJson, DbPath, SessionName, find, opened, show, warn
from lossless_claw.errors import LcmError, StoreError
from lossless_claw.messages import Json, json_bytes
from lossless_claw.operate import status as statuses
from lossless_claw.store import ledger, summaries
from lossless_claw.store import sessions as store
from lossless_claw.store.problems import Problems

if TYPE_CHECKING:
    from lossless_claw.recall.reader import Reader

app = typer.Typer()
OneSession = Annotated[str | None, Argument(help="A session's key, id or number.")]


@app.command(epilog="Example: lcm status --json")
def status(session: SessionName = None, db: DbPath = None, as_json: AsJson = False) -> None:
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
def sessions(limit: int = 50, db: DbPath = None, as_json: AsJson = False) -> None:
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
def tree(session: OneSession = None, levels: int = 3, db: DbPath = None, as_json: AsJson = False) -> None:
    """Draw a session's summary DAG. With no session, the most recent one's."""
    with opened(db) as (database, place):
        found = store.named(database, session)[-1:] if session else store.recent(database, 1)
        roots = [root for one in found for root in summaries.roots(database, one.n)]
        title = "".join(f"{one.key}: {one.messages:,} messages" for one in found) or "Nothing is stored yet."
        lines = [] if as_json else draw.tree(database, roots, levels, place.settings.zone)
        show(draw.nested(database, roots, levels) if as_json else None, "\n".join([title, *lines]), as_json)


def _recall(
    db: Any, session: str | None, most: int, as_json: bool, work: Callable[["Reader"], tuple[str, list[Json]]]
) -> None:
    from lossless_claw.recall.reader import Reader, Room
    from lossless_claw.recall.scope import operator_scope

    with opened(db) as (database, place), database.snapshot():
        text, images = work(
            Reader(
                database, place.settings, operator_scope(database, session), Room(most, 4 * most, tokens.rough_count)
            )
        )
    show({"text": text, "images": images}, text, as_json)


@app.command(epilog="Examples: lcm grep 'why did we drop Redis?'  ·  lcm grep 'E\\d{4}' --since yesterday")
def grep(
    pattern: Annotated[str, Argument(help="A question, words, an identifier, a quoted phrase or a regex.")],
    session: SessionName = None,
    mode: Annotated[str, Option(help="auto, full_text or regex.")] = "auto",
    scope: Annotated[str, Option(help="both, messages, summaries or files.")] = "both",
    since: str = "",
    before: str = "",
    limit: int = 200,
    offset: int = 0,
    db: DbPath = None,
    as_json: AsJson = False,
) -> None:
    """Search all sessions, or one. Exits with 1 when nothing matches."""
    from lossless_claw.recall import grep as search
    from lossless_claw.recall.requests import Grep, parse

    given = {
        "pattern": pattern,
        "mode": mode,
        "scope": scope,
        "since": since,
        "before": before,
        "limit": limit,
        "offset": offset,
    }
    request, answers = parse(Grep, given), []

    def work(reader: "Reader") -> tuple[str, list[Json]]:
        answers.append(search.grep(reader, request))
        return answers[0], []

    _recall(db, session, search.PAGE_TOKENS, as_json, work)
    if answers[0].startswith("No "):
        raise typer.Exit(1)


@app.command(epilog="Example: lcm describe msg_1_42")
def describe(
    id: Annotated[str, Argument(help="A sum_ or msg_ id.")] = "",
    session: SessionName = None,
    db: DbPath = None,
    as_json: AsJson = False,
) -> None:
    """Show a summary or a message. With no id, how a session's context is laid out."""
    from lossless_claw.recall import describe as describing
    from lossless_claw.recall.requests import Describe

    _recall(db, session, 12_000, as_json, lambda reader: describing.describe(reader, Describe(id=id)))


@app.command(epilog="Example: lcm expand msg_1_42 --through msg_1_60")
def expand(
    id: Annotated[str, Argument(help="A sum_ or msg_ id.")],
    through: Annotated[str, Option(help="Read on to this message.")] = "",
    start_at: Annotated[str, Option(help="Under a summary: the message to go on from.")] = "",
    offset: int = 0,
    start_line: int = 1,
    end_line: int = 0,
    most: Annotated[int, Option("--tokens", help="The size of a page.")] = 1_000_000,
    db: DbPath = None,
    as_json: AsJson = False,
) -> None:
    """Print the original messages under a summary, or one message."""
    from lossless_claw.recall import expand as expanding
    from lossless_claw.recall.requests import Expand, parse

    given = {
        "id": id,
        "through": through,
        "startAt": start_at,
        "offset": offset,
        "startLine": start_line,
        "endLine": end_line,
    }
    _recall(db, None, most, as_json, lambda reader: expanding.expand(reader, parse(Expand, given | {"tokenCap": most})))


@app.command(epilog="Example: lcm export agent:main:main > main.jsonl")
def export(session: OneSession = None, db: DbPath = None, as_json: AsJson = False) -> None:
    """Write sessions to standard output as a transcript, which is JSON Lines with or without --json."""
    from lossless_claw.store import files

    with opened(db) as (database, _), database.snapshot():
        for one in store.named(database, session) if session else store.select(database):
            sys.stdout.buffer.writelines(json_bytes(f"{line}\n") for line in files.export(database, one))


@app.command(epilog="Example: lcm wait --timeout 60")
def wait(timeout: Annotated[float, Option(help="Seconds.")] = 3600, db: DbPath = None, as_json: AsJson = False) -> None:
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
def browse(session: OneSession = None, db: DbPath = None) -> None:
    """Look through sessions, summaries and messages in the terminal."""
    from lossless_claw.cli.browse import Browser

    with opened(db) as (database, place):
        Browser(database, place.settings, store.named(database, session)[-1] if session else None).run()
