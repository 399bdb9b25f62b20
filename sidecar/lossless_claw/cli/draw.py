"""The DAG and the context's size, as plain text."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo

from lossless_claw.messages import Json
from lossless_claw.store import summaries
from lossless_claw.store.database import Database
from lossless_claw.store.summaries import Summary


def plot(sizes: Sequence[int], width: int = 64, height: int = 8) -> str:
    """A column for each turn, or for the largest of several."""
    if not sizes:
        return "No context has been assembled yet."
    step, top = -(-len(sizes) // width), max(*sizes, 1)
    columns = [max(sizes[at : at + step]) * height * 8 // top for at in range(0, len(sizes), step)]
    rows = ["".join(" ▁▂▃▄▅▆▇█"[max(0, min(8, column - 8 * row))] for column in columns) for row in range(height)]
    labels = [f"{0:>8}", *[" " * 8] * (height - 2), f"{top:>8,}"]
    lines = [f"{label} │{row}".rstrip() for label, row in zip(labels, rows, strict=True)]
    return "\n".join([*reversed(lines), f"{'':8} └{'─' * len(columns)} {len(sizes):,} turns"])


def nested(db: Database, nodes: list[Summary], levels: int) -> list[Json]:
    fields = ("id", "depth", "since", "until", "messages", "tokens", "model")
    return [
        {name: getattr(node, name) for name in fields}
        | {"sources": nested(db, summaries.sources(db, node), levels - 1) if levels > 1 else []}
        for node in nodes
    ]


def tree(db: Database, nodes: list[Summary], levels: int, zone: tzinfo | None, indent: str = "") -> Iterator[str]:
    for node in nodes:
        last = node is nodes[-1]
        yield f"{indent}{'└─ ' if last else '├─ '}{node.line(zone)}"
        if levels > 1:
            yield from tree(db, summaries.sources(db, node), levels - 1, zone, indent + ("   " if last else "│  "))
