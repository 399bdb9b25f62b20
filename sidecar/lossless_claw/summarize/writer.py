"""Having a model write one summary."""

from collections.abc import Iterator
from functools import partial

from lossless_claw import times, tokens
from lossless_claw.config import Settings
from lossless_claw.models.client import Models
from lossless_claw.models.failures import Failure, ModelError
from lossless_claw.models.routes import Route
from lossless_claw.store import events, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.summaries import Summary
from lossless_claw.summarize import pointers, prompts, source
from lossless_claw.summarize.plan import Job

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
            part = tokens.longest_prefix(block[: room * 4], lambda text: tokens.size_of(text) / room) or block[0]
            block, size = block[len(part) :], tokens.size_of(part)
            if batch and used + size > room:
                yield "\n\n".join(batch)
                batch, used = [], 0
            batch.append(part)
            used += size
    if batch:
        yield "\n\n".join(batch)


def _check(text: str, part: str, system: str) -> None:
    if len(text) >= len(part):
        raise ModelError(Failure.REJECTED, "its summary was no shorter than the source")
    if sum(len(line) for line in text.splitlines() if len(line) > 20 and line in system) > len(text) / 3:
        raise ModelError(Failure.REJECTED, "it repeated its instructions")  # very small models do


async def write(db: Database, models: Models, route: Route, summary: Summary, job: Job, done: dict[str, str]) -> str:
    """The summary's new text.

    Material that is too long for the model's window is summarised in parts, which `done` keeps between tries.
    """
    settings = models.settings
    blocks, previous = await db.read(material, summary, job.floor, settings)
    window = models.window(route)
    target = min(job.targets.of(summary), window // 6)
    room = max(200, int((window - 2 * target - PROMPT_SIZE - PREVIOUS_SIZE) * 0.8))
    parts = await db.read(lambda _: list(batches(blocks, room)))
    share = max(40, target // max(1, len(parts)))
    system = prompts.system(summary.depth, share, [settings.custom_instructions, summary.instructions])
    for part in parts:
        if len(parts) > 1 and tokens.size_of(part) <= 2 * share:
            done[part] = part
        if part not in done:
            check = partial(_check, part=part, system=system)
            done[part] = await models.complete(
                route, "summary", system, prompts.user(part, previous), 2 * share + 300, check
            )
        previous = tokens.clip(done[part], PREVIOUS_SIZE)
    return "\n\n".join(done[part] for part in parts) + pointers.render(summary.pointers, target)
