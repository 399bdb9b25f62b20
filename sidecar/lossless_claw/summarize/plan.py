"""What is due: worked out from the stored data each time, so a restart just asks again."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from lossless_claw.config import Settings
from lossless_claw.messages import RESULTS, Role
from lossless_claw.store import events, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.summaries import Summary

FANOUT = 4
WIDEST = 8


@dataclass(frozen=True, slots=True)
class Targets:
    chunk: int
    leaf: int
    condensed: int
    head: int  # for all the top summaries together
    max_depth: int

    def of(self, summary: Summary) -> int:
        return self.condensed if summary.depth else min(self.leaf, max(40, summary.tokens // 3))


def targets_for(settings: Settings, threshold: int) -> Targets:
    chunk = max(50, min(settings.leaf_chunk_tokens, threshold // 4))
    leaf = max(40, min(settings.leaf_target_tokens, threshold // 40, chunk // 3))
    condensed = max(40, min(settings.condensed_target_tokens, threshold // 32))
    head = min(threshold // 4, max(10 * max(leaf, condensed), threshold // 10))
    return Targets(chunk, leaf, condensed, head, settings.incremental_max_depth)


@dataclass(frozen=True, slots=True)
class Job:
    session: int
    floor: int
    until: int  # the last position to summarise
    targets: Targets
    model: str  # the one that the session uses
    least: float  # of a chunk: a smaller remainder is left to grow
    instructions: str = ""


def next_chunk(sizes: Iterable[tuple[int, int, int]], chunk: int, least: float) -> int | None:
    """The last position of the next leaf. It ends with a turn if it can, and never parts a call from its results."""
    used, last, end, turn_end = 0, None, None, None
    for position, role, size in sizes:
        if last and role not in RESULTS:
            end = last
            turn_end = last if role == Role.USER and used >= chunk * 0.7 else turn_end
        if end and used + size > chunk:
            return turn_end or end
        used, last = used + size, position
    return last if used >= least else None


def next_merge(roots: Sequence[Summary], targets: Targets) -> Sequence[Summary]:
    """The top summaries to condense, if there are too many: a run of one depth, the lowest first."""
    if sum(root.size + 60 for root in roots) <= targets.head:
        return []
    older = roots[:-2] if len(roots) > FANOUT else roots  # the newest keep their detail
    deepest = targets.max_depth if targets.max_depth >= 0 else 4000
    runs = [list(run)[:WIDEST] for _, run in groupby(older, lambda root: root.depth)]
    runs = [run for run in runs if len(run) > 1 and run[0].depth < deepest]
    if runs:
        return min(runs, key=lambda run: (-min(len(run), FANOUT), run[0].depth))
    pairs = [older[at : at + 2] for at in range(len(older) - 1) if max(older[at].depth, older[at + 1].depth) < deepest]
    return min(pairs, key=lambda pair: max(root.depth for root in pair), default=[])


def next_step(db: Database, job: Job) -> tuple[int, int, int] | None:
    """First position, last position and depth of the next summary to make."""
    roots = summaries.roots(db, job.session, job.floor)
    at = job.floor
    for root in roots:  # an adopted DAG can have holes
        hole = events.sizes(db, events.span(job.session, at + 1, root.first - 1)) if root.first > at + 1 else ()
        if last := next_chunk(hole, job.targets.chunk, 0):
            return at + 1, last, 0
        at = root.last
    if run := next_merge(roots, job.targets):
        return run[0].first, run[-1].last, 1 + max(root.depth for root in run)
    rest = events.sizes(db, events.span(job.session, at + 1, job.until))
    last = next_chunk(rest, job.targets.chunk, job.targets.chunk * job.least)
    return (at + 1, last, 0) if last else None
