"""Is it really working? Each check that fails names its fix."""

import re
import tempfile
from contextlib import aclosing
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from lossless_claw import messages, times
from lossless_claw.config import Settings
from lossless_claw.engine import Engine
from lossless_claw.errors import LcmError
from lossless_claw.host_config import PLUGIN_ID, plugin_entry
from lossless_claw.messages import RECALL_TOOLS, Json, to_json
from lossless_claw.models import routes
from lossless_claw.models.host import FileHost
from lossless_claw.operate import replay, status
from lossless_claw.recall.scope import Caller
from lossless_claw.services import Services
from lossless_claw.store import sessions, summaries
from lossless_claw.store.failures import FAILURES, explain
from lossless_claw.transcript import read_entry

OLDEST_HOST, NEWEST_TESTED_HOST = (2026, 3, 7), (2026, 9, 6)


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str


def _slot(config: Json) -> Check:
    if not status.is_selected(config):
        fix = f"openclaw config set plugins.slots.contextEngine {PLUGIN_ID}" if plugin_entry(config) else "lcm setup"
        return Check("slot", False, f"lossless-claw is not OpenClaw's context engine. Run `{fix}`.")
    if plugin_entry(config).get("enabled") is False:
        return Check("slot", False, f"The plugin is disabled. Run `openclaw plugins enable {PLUGIN_ID}`.")
    return Check("slot", True, "lossless-claw is the selected context engine.")


def _host(services: Services, config: Json) -> Check:
    version = (services.db.recall("host") or {}).get("version") or messages.field(config, "meta", "lastTouchedVersion")
    numbers = tuple(map(int, re.findall(r"\d+", version or "")[:3]))
    if not numbers:
        return Check("host", False, "No OpenClaw has used this database. Restart the gateway and send a message.")
    if numbers < OLDEST_HOST:
        return Check("host", False, f"OpenClaw {version} has no context engines. Run `openclaw update`.")
    return Check(
        "host", True, f"OpenClaw {version}{', newer than any tested' if numbers > NEWEST_TESTED_HOST else ''}."
    )


def _database(services: Services) -> Check:
    try:
        services.db.remember("doctor", times.now())
    except FAILURES as error:
        return Check("database", False, str(explain(error, services.db.path)))
    return Check("database", True, f"{services.db.path} is writable.")


async def _model(services: Services, config: Json, session_model: str) -> Check:
    models, fix = services.models, "Mend its login in OpenClaw, or set summaryModel."
    chosen = routes.candidates("summary", services.settings, config, session_model or routes.default_model(config))
    if not chosen:
        return Check("summary model", False, "None is known, so summaries are extracts. Set summaryModel.")
    try:
        route = await routes.resolve(*chosen[0], models.host, config)
        await models.complete(route, "doctor", "Reply with one word.", "Are you there?", 200)
    except LcmError as error:
        return Check("summary model", False, f"{chosen[0][0]}: {str(error).rstrip('.')}. {fix}")
    return Check("summary model", True, f"{route.name} answers.")


async def _embeddings(services: Services) -> list[Check]:
    if not (name := services.settings.embedding_model):
        return []
    try:
        await services.models.embed(["Are you there?"])
    except LcmError as error:
        return [Check("embedding model", False, f"{name} {error}")]
    return [Check("embedding model", True, f"{name} answers.")]


def _tools(config: Json, offered: bool) -> Check:
    def lists(policy: str, tool: str) -> bool:
        names = (tool, PLUGIN_ID, "group:plugins")
        rules = messages.field(config, "tools", policy) or []
        return any(fnmatchcase(name, rule.lower()) for rule in rules for name in names)

    restricted = bool(messages.field(config, "tools", "allow"))
    blocked = [tool for tool in RECALL_TOOLS if lists("deny", tool) or (restricted and not lists("allow", tool))]
    if blocked or not offered:
        names = ", ".join(blocked or RECALL_TOOLS)
        where = "`tools.allow` and, for a sandboxed session, in `tools.sandbox.tools.alsoAllow`"
        return Check("tools", False, f'The model is not offered {names}. List "{PLUGIN_ID}" in {where}.')
    return Check("tools", True, "The recall tools are allowed.")


def _long_turns(config: Json) -> Check:
    if status.precheck_is_on(config):
        return Check("long turns", True, "midTurnPrecheck is on.")
    return Check("long turns", False, f"A turn that outgrows the window may stop. Run `{status.PRECHECK_FIX}`.")


async def _round_trip() -> Check:
    """In a scratch database, with no model."""
    fact = "The spare key is under the 灰色 stone, tag QX-4471."
    texts = [fact, *(f"Remark {n} is about the weather. " * 30 for n in range(14))]
    made = ({"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts))
    entries = [read_entry(to_json({"type": "message", "message": message}), n) for n, message in enumerate(made)]
    with tempfile.TemporaryDirectory() as folder:
        async with aclosing(Services(Settings(), Path(folder), FileHost({}))) as scratch:
            engine = Engine(scratch)
            played = await replay.replay(engine, "self-test", entries, 4000, "where is the spare key?")
            top = summaries.roots(scratch.db, played.session)
            page = await engine.tool("lcm_expand", {"id": top[0].id if top else ""}, Caller("self-test"))
    if fact in played.recalled and fact in page[0]["text"]:
        return Check("round trip", True, "A message was stored, summarised and recalled word for word.")
    return Check("round trip", False, "A test message did not come back. Reinstall the Python package.")


async def examine(services: Services, session: sessions.Session | None = None) -> list[Check]:
    config = await services.models.host.config()
    session = session or next(iter(sessions.recent(services.db, 1)), None)
    profile = sessions.profile_of(session) if session else sessions.Profile()
    return [
        _slot(config),
        _host(services, config),
        _database(services),
        await _model(services, config, profile.model),
        *await _embeddings(services),
        _tools(config, profile.can_recall),
        _long_turns(config),
        await _round_trip(),
    ]


def render(checks: list[Check]) -> str:
    return "\n".join(f"{'ok  ' if check.ok else 'FAIL'} {check.name}: {check.detail}" for check in checks)
