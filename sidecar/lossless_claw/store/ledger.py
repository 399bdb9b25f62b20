"""Model spend, and leases that keep several processes from doing the same work."""

from typing import NamedTuple

from lossless_claw import times
from lossless_claw.messages import Json
from lossless_claw.store.database import Database

LEASE_MS = 12_000  # a live holder renews well within this


class Usage(NamedTuple):
    input: int = 0
    cached: int = 0
    output: int = 0
    cost: float = 0.0


def _today() -> str:
    return times.iso(times.now())[:10]


def record(db: Database, purpose: str, model: str, usage: Usage, error: str = "") -> None:
    with db.write():
        db.run("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?)", times.now(), purpose, model, *usage, error)
        db.run(
            """INSERT INTO spend VALUES (?, ?, 1, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET calls = calls + 1,
               failures = failures + excluded.failures, input = input + excluded.input,
               output = output + excluded.output, cost = cost + excluded.cost""",
            *(_today(), model, bool(error), usage.input, usage.output, usage.cost),
        )


def spend(db: Database, *, today: bool) -> Json:
    names = ("calls", "failures", "input", "output", "cost")
    sums = ", ".join(f"ifnull(sum({name}), 0)" for name in names)
    return dict(zip(names, db.row(f"SELECT {sums} FROM spend WHERE day >= ?", _today() if today else ""), strict=True))


def acquire(db: Database, name: str, owner: str) -> bool:
    sql = """INSERT INTO leases VALUES (?1, ?2, ?3 + ?4) ON CONFLICT DO UPDATE SET owner = ?2, expires = ?3 + ?4
             WHERE owner = ?2 OR expires < ?3 RETURNING 1"""
    return bool(db.value(sql, name, owner, times.now(), LEASE_MS))


def renew(db: Database, owner: str) -> None:
    db.run("UPDATE leases SET expires = ? WHERE owner = ?", times.now() + LEASE_MS, owner)


def release(db: Database, owner: str, name: str | None = None) -> None:
    db.run("DELETE FROM leases WHERE owner = ? AND name = ifnull(?, name) OR expires < ?", owner, name, times.now())


def is_busy(db: Database) -> bool:
    return bool(db.value("SELECT 1 FROM leases WHERE expires >= ?", times.now()))
