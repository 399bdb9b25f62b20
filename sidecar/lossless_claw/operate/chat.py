"""`/lcm` in a chat. The host has already checked that the sender may use commands."""

import asyncio
from contextlib import closing
from pathlib import Path

from lossless_claw.errors import InputError
from lossless_claw.operate import doctor, status
from lossless_claw.recall.requests import ExpandQuery
from lossless_claw.recall.scope import Caller
from lossless_claw.services import Services
from lossless_claw.store import backup, sessions
from lossless_claw.store.database import Database
from lossless_claw.wrapper import wrap

HELP = """/lcm status: the context, the summaries, spend and problems
/lcm doctor: check that everything works
/lcm backup: copy the database
/lcm focus TEXT: keep a brief on a topic in the context
/lcm unfocus: drop the brief"""
BRIEF_TOKENS = 700


def _back_up(path: Path) -> Path:
    with closing(Database(path)) as db:
        return backup.back_up(db)


async def _focus(services: Services, session: sessions.Session | None, caller: Caller, topic: str) -> str:
    if session is None:
        raise InputError("Nothing is stored for this conversation, so there is nothing to focus on.")
    brief = ""
    if topic:
        prompt = f"Write a short brief on this topic, with its facts, decisions and open points: {topic}"
        answer = await services.tools.answer(ExpandQuery(prompt=prompt, query=topic, max_tokens=BRIEF_TOKENS), caller)
        if not answer.text:
            return "Nothing in the history matches that topic. The focus is unchanged."
        brief = wrap("brief", answer.text, topic=topic[:200])
    with sessions.edit(services.db, session.n) as session:
        session.focus = brief
        session.changed()
    return f"A brief on {topic!r} stays in the context until /lcm unfocus." if topic else "The brief is gone."


async def command(services: Services, text: str, caller: Caller) -> str:
    db = services.db
    session = sessions.by_id(db, caller.session_id) or next(reversed(sessions.by_key(db, caller.session_key)), None)
    verb, *rest = text.split(maxsplit=1) or ["status"]
    match verb.lower():
        case "status":
            report = status.collect(db, await services.models.host.config(), session)
            return status.render(report | ({} if session else {"session": None}), services.settings)
        case "doctor":
            return doctor.render(await doctor.examine(services, session))
        case "backup":
            return f"Backed up to {await asyncio.to_thread(_back_up, db.path)}"
        case "focus" if rest:
            return await _focus(services, session, caller, rest[0].strip())
        case "unfocus":
            return await _focus(services, session, caller, "")
    return HELP
