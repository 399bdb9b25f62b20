"""Having a model write one summary."""

from collections.abc import Iterator

from lossless_claw import times, tokens
from lossless_claw.config import Settings
from lossless_claw.models.client import Failure, ModelError, Models
from lossless_claw.models.routes import Route
from lossless_claw.store import events, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.summaries import Summary
from lossless_claw.summarize import pointers, prompts, source

PREVIOUS_SIZE = 500
PROMPT_SIZE = 500


def material(db: Database, summary: Summary, floor: int, settings: Settings) -> tuple[list[str], str]:
    """The blocks of text under a summary, and the summary before it."""
    if summary.depth == 0:
        blocks = list(source.lines(events.shown(db, summary.span), settings))
    else:
        blocks = [
            f"[{times.local(part.since, settings.zone)} to {times.local(part.until, settings.zone)}]\n"
            f"{pointers.strip(part.text)}"
            for part in summaries.sources(db, summary)
        ]
    before = summaries.previous(db, summary, floor)
    return blocks, tokens.clip(pointers.strip(before.text), PREVIOUS_SIZE) if before else ""


def batches(blocks: list[str], room: int) -> Iterator[str]:
    """Group the blocks into texts that each fit in `room`, cutting only a block that cannot fit by itself."""
    batch: list[str] = []
    used = 0
    for block in blocks:
        while block:
            part = tokens.longest_prefix(block[: room * 4], lambda text: tokens.size_of(text) <= room) or block[0]
            block, size = block[len(part) :], tokens.size_of(part)
            if batch and used + size > room:
                yield "\n\n".join(batch)
                batch, used = [], 0
            batch.append(part)
            used += size
    if batch:
        yield "\n\n".join(batch)


async def write(db: Database, models: Models, route: Route, summary: Summary, floor: int, target: int) -> str:
    """The summary's new text. Material that is too long for the model's window is summarised in parts."""
    settings = models.settings
    blocks, previous = await db.read(material, summary, floor, settings)
    window = models.window(route)
    target = min(target, window // 6)
    room = max(200, int((window - 2 * target - PROMPT_SIZE - PREVIOUS_SIZE) * 0.8))
    parts = await db.read(lambda _: list(batches(blocks, room)))
    share = max(40, target // max(1, len(parts)))
    system = prompts.system(summary.depth, share, [settings.custom_instructions, summary.instructions])
    written: list[str] = []
    for part in parts:

        def check(text: str, part: str = part) -> None:
            if len(text) >= len(part):
                raise ModelError(Failure.REJECTED, "its summary was no shorter than the source")

        prompt = prompts.user(part, tokens.clip(written[-1], PREVIOUS_SIZE) if written else previous)
        written.append(await models.complete(route, "summary", system, prompt, 2 * share + 300, check))
    return "\n\n".join(written) + pointers.render(summary.pointers, target)
