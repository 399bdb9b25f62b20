"""Is it working, what does it hold, and what has it cost."""

import re

from lossless_claw import __version__, times
from lossless_claw.config import Settings
from lossless_claw.host_config import PLUGIN_ID
from lossless_claw.messages import Json, field
from lossless_claw.store import ledger, sessions, summaries
from lossless_claw.store.database import Database
from lossless_claw.store.problems import Problems
from lossless_claw.store.sessions import Session

PRECHECK_FIX = "openclaw config set agents.defaults.compaction.midTurnPrecheck.enabled true"


def precheck_is_on(host_config: Json) -> bool:
    return field(host_config, "agents", "defaults", "compaction", "midTurnPrecheck", "enabled") is True


def is_selected(host_config: Json) -> bool:
    return bool(field(host_config, "plugins", "slots", "contextEngine") == PLUGIN_ID)


def describe_session(session: Session) -> Json:
    profile = sessions.profile_of(session)
    state = "rewound" if session.reach == 0 and session.state == "open" else session.state
    counts = {"messages": session.messages, "tokens": session.tokens, "context": profile.size, "window": profile.window}
    return {
        "number": session.n,
        "id": session.id,
        "key": session.key,
        "state": state,
        **counts,
        "updated": session.updated,
    }


def collect(db: Database, host_config: Json, session: Session | None = None) -> Json:
    """For the whole database, or with the figures of one session in front."""
    totals, shape = sessions.totals(db), summaries.shape(db, session.n if session else None)
    shown = session or next(iter(sessions.recent(db, 1)), None)
    return {
        "version": __version__,
        "database": str(db.path),
        "bytes": db.bytes_used(),
        "selected": is_selected(host_config) if host_config else None,
        "midTurnPrecheck": precheck_is_on(host_config),
        "sessions": totals["sessions"],
        "messages": totals["messages"],
        "tokens": totals["tokens"],
        "lastMessage": times.iso(totals["updated"]) if totals["updated"] else None,
        "session": describe_session(shown) if shown else None,
        "summariesByDepth": {depth: count for depth, count, _ in shape},
        "standIns": sum(stand_ins for _, _, stand_ins in shape),
        "cacheHits": round(totals["cached"] / totals["reported"], 3) if totals["reported"] else None,
        "spendToday": ledger.spend(db, today=True),
        "spendEver": ledger.spend(db, today=False),
        "working": ledger.is_busy(db),
        "reindexing": bool(totals["unindexed"]),
        "problems": list(Problems(db.path).all().values()),
    }


def counted(number: int, noun: str) -> str:
    """Such as "1 session" or "1,200 summaries"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {re.sub('y$', 'ie', noun)}s"


def _spend(spend: Json) -> str:
    used = f"{spend['input']:,} tokens in, {spend['output']:,} out"
    return f"{counted(spend['calls'], 'call')}, {used}, ${spend['cost']:.2f}"


def problem_lines(problems: list[Json], settings: Settings) -> list[str]:
    return [
        f"{'Earlier' if 'ended' in p else 'Problem'} ({times.local(p['since'], settings.zone)}): {p['cause']}"
        for p in problems
    ]


def render(status: Json, settings: Settings) -> str:
    session, last = status["session"], times.from_stamp(status["lastMessage"])
    selected = {True: "selected", False: "NOT selected: run `lcm doctor`", None: "no OpenClaw config found"}
    depths = ", ".join(f"{count:,} at depth {depth}" for depth, count in status["summariesByDepth"].items())
    used = (
        session and session["window"] and f"{session['context']:,} of {session['window']:,} tokens in {session['key']}"
    )
    rows = {
        "Engine": f"lossless-claw {status['version']}, {selected[status['selected']]}",
        "Database": f"{status['database']} ({status['bytes'] / 1e6:,.1f} MB)",
        "Stored": ", ".join(counted(status[f"{noun}s"], noun) for noun in ("message", "token", "session")),
        "Last message": times.local(last, settings.zone) if last else "none yet",
        "Context": used or "none assembled yet",
        "Summaries": f"{depths}; {status['standIns']:,} made without a model" if depths else "none yet",
        "Prompt cache": "no usage reported" if status["cacheHits"] is None else f"{status['cacheHits']:.0%} hits",
        "Spend today": _spend(status["spendToday"]),
        "Spend in all": _spend(status["spendEver"]),
        "Background": "rebuilding the index" if status["reindexing"] else "working" if status["working"] else "idle",
    }
    if not status["midTurnPrecheck"]:
        rows["Long turns"] = f"midTurnPrecheck is off, so a turn that outgrows the window may stop. Run: {PRECHECK_FIX}"
    return "\n".join(
        [*(f"{name + ':':<14}{text}" for name, text in rows.items()), *problem_lines(status["problems"], settings)]
    )
