"""Playing a transcript through the engine, turn by turn, as a host would."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from lossless_claw import messages, words
from lossless_claw.engine import Engine
from lossless_claw.messages import Json, Role
from lossless_claw.recall.scope import Caller
from lossless_claw.store import events, sessions
from lossless_claw.transcript import Entry, message_in
from lossless_claw.turn.hooks import Ask, Page, Ref


@dataclass
class Replayed:
    session: int = 0
    sizes: list[int] = field(default_factory=list)  # of the context, at each turn
    question: str = ""
    recalled: str = ""


def _turns(entries: Iterable[Entry]) -> Iterator[tuple[str, list[tuple[int, str]]]]:
    """Each prompt, with the lines of its turn."""
    prompt, lines = "", list[tuple[int, str]]()
    for position, entry in enumerate(entry for entry in entries if entry.event["type"] != "session"):
        message: Json = message_in(entry.event) or {}
        if message.get("role") == "user":
            if prompt:
                yield prompt, lines
                lines = []
            prompt = messages.prose(message) or " "
        lines.append((position + 1, entry.line))
    if lines:
        yield prompt, lines


async def replay(
    engine: Engine, session_id: str, entries: Iterable[Entry], budget: int, question: str = ""
) -> Replayed:
    result, ref = Replayed(), Ref(session_id=session_id, window=budget)

    async def store(lines: list[tuple[int, str]]) -> None:
        await engine.ingest(Page(session_id=session_id, window=budget, lines=lines, fenced=True))
        await engine.maintain(ref, seconds=600)

    await store([])
    for prompt, lines in _turns(entries):
        ask = Ask(session_id=session_id, window=budget, budget=budget, reserve=0, prompt=prompt, tools=[])
        result.sizes.append((await engine.assemble(ask))["tokens"])
        await store(lines)
    session = sessions.named(engine.db, session_id)[0]
    early = (stored for stored in events.shown(engine.db, events.span(session.n), limit=50) if stored.role == Role.USER)
    said = next((text for stored in early if len(words.query_terms(text := messages.prose(stored.message))) > 3), "")
    result.session, result.question = session.n, question or re.split("[,，。]|\\. ", " ".join(said.split()))[0][:120]
    if result.question:
        found = await engine.tool("lcm_grep", {"pattern": result.question, "limit": 2}, Caller(session_id))
        result.recalled = found[0]["text"].partition("\nMore: ")[0]
    return result
