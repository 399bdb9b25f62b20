"""Commands that run the engine, or set it up."""

import sys
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec
from click import Group, IntRange, argument, option

from lossless_claw import config
from lossless_claw.cli import draw
from lossless_claw.cli.common import (
    PATH,
    Place,
    db_option,
    explained,
    find,
    json_option,
    opened,
    progress,
    say,
    session_option,
    show,
    warn,
    yes_option,
)
from lossless_claw.errors import InputError
from lossless_claw.host_config import state_dir
from lossless_claw.messages import Json
from lossless_claw.operate.status import counted
from lossless_claw.store import sessions, summaries

if TYPE_CHECKING:
    from lossless_claw.services import Services

T = TypeVar("T")
app = Group()


def _with_services(place: Place, work: Callable[["Services"], Awaitable[T]]) -> T:
    import asyncio

    from lossless_claw.models.host import FileHost
    from lossless_claw.services import Services

    async def run() -> T:
        settings = msgspec.structs.replace(place.settings, database_path=str(place.path))
        async with aclosing(Services(settings, state_dir(), FileHost(place.host_config))) as services:
            return await work(services)

    with explained(place.path):
        return asyncio.run(run())


@app.command(epilog="Examples: lcm replay · lcm replay session.jsonl --budget 32000 --ask 'which port did we choose?'")
@argument("file", required=False, type=PATH)
@option("--budget", default=1500, type=IntRange(200), show_default=True, help="The window, in tokens.")
@option("--ask", default="", help="What to recall at the end. By default, the first request.")
@option("--db", type=PATH, help="Keep the result in this database.")
@json_option
def replay(file: Path | None, budget: int, ask: str, db: Path | None, as_json: bool) -> None:
    """Play a transcript, or the example, through the engine in a scratch database. It needs no host, key or network."""
    import tempfile

    from lossless_claw.engine import Engine
    from lossless_claw.operate import replay as replaying
    from lossless_claw.operate.setup import shipped
    from lossless_claw.store import files

    path, problems = file or shipped("examples") / "lighthouse.jsonl", list[str]()
    if not path.is_file():
        raise InputError(f"{path} is missing, or is not a file.")
    session_id, entries = files.first_session(path, problems)

    async def work(services: "Services") -> tuple[Json, str]:
        if sessions.by_id(services.db, session_id):
            raise InputError(f"{db} already holds the session {session_id}. Name another database.")
        played = await replaying.replay(Engine(services), session_id, entries, budget, ask)
        session, roots = sessions.get(services.db, played.session), summaries.roots(services.db, played.session)
        data = {"messages": session.messages, "tokens": session.tokens, "budget": budget, "contextTokens": played.sizes}
        data |= {"dag": draw.nested(services.db, roots, 99), "question": played.question, "recalled": played.recalled}
        text = [
            f"{session.messages:,} messages, {session.tokens:,} tokens, in a window of {budget:,}.",
            f"\nTokens in the context, turn by turn:\n{draw.plot(played.sizes)}",
            "\nThe summary DAG:",
            *(list(draw.tree(services.db, roots, 3, services.settings.zone)) or ["None: it all fits."]),
            f"\nlcm_grep {played.question!r}:\n{played.recalled}",
        ]
        return data, "\n".join(text)

    settings = msgspec.structs.replace(
        config.load({})[0], enabled=True, ignore_session_patterns=[], stateless_session_patterns=[]
    )
    with tempfile.TemporaryDirectory() as scratch, progress("Replaying"):
        data, text = _with_services(Place(settings, {}, db.absolute() if db else Path(scratch, "lcm.db"), None), work)
    for problem in problems:
        warn(problem)
    show(data, text, as_json)


@app.command(epilog="Example: lcm doctor")
@db_option
@json_option
def doctor(db: Path | None, as_json: bool) -> None:
    """Check that it really works. It makes one tiny call to the summary model. Exits with 1 if a check fails."""
    from lossless_claw.operate import doctor as doctoring

    checks = _with_services(find(db), doctoring.examine)
    show([check._asdict() for check in checks], doctoring.render(checks), as_json)
    sys.exit(0 if all(check.ok for check in checks) else 1)


@app.command(epilog="Examples: lcm resummarize --stand-ins · lcm resummarize --session agent:main:main --yes")
@argument("ids", nargs=-1)
@session_option
@option("--stand-ins", is_flag=True, help="Only those that were made without a model.")
@yes_option
@db_option
@json_option
def resummarize(
    ids: list[str], session: str | None, stand_ins: bool, yes: bool, db: Path | None, as_json: bool
) -> None:
    """Write summaries again, all or these and those condensed from them. Shows the likely cost first."""
    from lossless_claw.operate import resummarize as redoing

    with opened(db) as (database, place):
        chosen = redoing.choose(database, ids, session, stand_ins)
    if not chosen and not as_json:
        say("There is no summary to write again.")
        return

    async def work(services: "Services") -> Json:
        likely = await redoing.estimate(services, chosen)
        cost = "an unknown price" if likely["cost"] is None else f"about ${likely['cost']:.2f}"
        if not as_json:
            say(
                f"{counted(len(chosen), 'summary')} by {', '.join(likely['models']) or 'no model'}: "
                f"up to {likely['input']:,} tokens in and {likely['output']:,} out, at {cost}."
            )
        with progress("Summarising"):
            return likely | {"written": await redoing.apply(services, chosen) if yes else 0}

    result = _with_services(place, work)
    left = len(chosen) - result["written"]
    done = f"Wrote {result['written']:,}." + (f" The gateway writes the other {left:,} when it can." if left else "")
    show(result, done if yes else "Nothing was changed. Add --yes to do it.", as_json)
    sys.exit(1 if yes and left else 0)


@app.command(epilog="Example: lcm setup")
@option("--print-plugin-path", is_flag=True, help="Only print the plugin's folder.")
@json_option
def setup(print_plugin_path: bool, as_json: bool) -> None:
    """Link the plugin into OpenClaw, point it at this Python, and turn on midTurnPrecheck."""
    from lossless_claw.operate import setup as setting_up

    with progress("Setting up"):
        lines = [str(setting_up.shipped("node-bridge"))] if print_plugin_path else setting_up.link(state_dir())
    show(lines, "\n".join(lines), as_json)
