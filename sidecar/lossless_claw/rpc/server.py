"""The sidecar's main loop: each RPC method is one call to the engine."""

import asyncio
import gc
import logging
import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from lossless_claw import __version__, config, times, tokens
from lossless_claw.channel import Channel, Handler, claim_stdio
from lossless_claw.engine import Engine
from lossless_claw.errors import InputError, LcmError
from lossless_claw.host_config import state_dir
from lossless_claw.messages import Json
from lossless_claw.operate import chat, prune
from lossless_claw.recall.scope import Caller
from lossless_claw.services import Services
from lossless_claw.turn.hooks import PROTOCOL, Ask, Compact, Page, Ref, Spawn

T = TypeVar("T")
HOST_SECONDS = 60
log = logging.getLogger("lcm")


class BridgeHost:
    """OpenClaw, reached through the bridge."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def config(self) -> Json:
        return await self._ask("hostConfig", {})

    async def login(self, provider: str) -> Json:
        return await self._ask("hostLogin", {"provider": provider})

    async def complete(self, request: Json) -> Json:
        return dict(await self._channel.call("hostComplete", request))  # its caller sets the deadline

    async def _ask(self, method: str, params: Json) -> Json:
        try:
            return dict(await asyncio.wait_for(self._channel.call(method, params), HOST_SECONDS))
        except TimeoutError:
            raise LcmError(f"OpenClaw did not answer {method} in {HOST_SECONDS} s.") from None


class _ToBridge(logging.Handler):
    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        level = {"WARNING": "warn", "CRITICAL": "error"}.get(record.levelname, record.levelname.lower())
        self._channel.notify("log", {"level": level, "text": self.format(record)})


def _typed(params: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(params, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"Invalid params: {error}") from None


class Start(msgspec.Struct, rename="camel"):
    protocol: int
    config: Json = {}
    state_dir: str = ""
    host_version: str = ""
    last_exit: str = ""  # how the process before this one ended, if it crashed


class Server:
    def __init__(self) -> None:
        self.engine: Engine | None = None
        hooks: dict[str, Callable[[Engine, Json], Awaitable[Any]]] = {
            "bootstrap": lambda e, p: e.bootstrap(_typed(p, Ref)),
            "ingest": lambda e, p: e.ingest(_typed(p, Page)),
            "assemble": lambda e, p: e.assemble(_typed(p, Ask)),
            "compact": lambda e, p: e.compact(_typed(p, Compact)),
            "maintain": lambda e, p: e.maintain(_typed(p, Ref), _typed(p.get("seconds", 0), float)),
            "prepareSubagentSpawn": lambda e, p: e.prepare_subagent_spawn(_typed(p, Spawn)),
            "rollbackSubagentSpawn": lambda e, p: e.rollback_subagent_spawn(_text(p, "childKey")),
            "onSubagentEnded": lambda e, p: e.on_subagent_ended(_text(p, "childKey")),
            "onSessionDeleted": lambda e, p: e.on_session_deleted(_typed(p, Ref)),
            "tool": lambda e, p: e.tool(_text(p, "name"), _typed(p.get("arguments") or {}, Json), _typed(p, Caller)),
            "command": lambda e, p: chat.command(e.services, _text(p, "text"), _typed(p, Caller)),
        }
        handlers = {name: self._handler(hook) for name, hook in hooks.items()}
        self.channel = Channel(*claim_stdio(), handlers | {"initialize": self._initialize, "ping": self._ping})

    def _handler(self, hook: Callable[[Engine, Json], Awaitable[Any]]) -> Handler:
        async def handle(*positional: object, **params: Any) -> Any:
            if positional:
                raise InputError("Invalid params: give them by name.")
            if (engine := self.engine) is None:
                raise LcmError("Call `initialize` first.")
            return await engine.services.guard(lambda: hook(engine, params))

        return handle

    async def _ping(self, *_: object, **__: object) -> str:
        return __version__

    async def _initialize(self, *_: object, **params: Any) -> str:
        start = _typed(params, Start)
        if start.protocol != PROTOCOL:
            raise LcmError("The plugin and its Python package are of different releases. Run `lcm setup` again.")
        if self.engine:
            raise LcmError("Already initialized.")
        settings, unknown = config.load(start.config)
        if unknown:
            log.warning("These settings have no effect: %s", ", ".join(unknown))
        tokens.encoding()
        services = Services(settings, Path(start.state_dir or state_dir()), BridgeHost(self.channel))
        services.start()
        if start.last_exit:
            services.problems.report("sidecar", start.last_exit, logged=True)
            services.problems.clear("sidecar")
        seen = {"version": start.host_version, "time": times.now()}
        services.background.start(
            "host", lambda: services.background.persist(lambda: services.db.remember("host", seen))
        )
        prune.keep_trimmed(services)
        self.engine = Engine(services)
        gc.freeze()  # so that no collection during a turn walks the libraries
        return __version__

    async def run(self) -> None:
        log.addHandler(_ToBridge(self.channel))
        log.setLevel(logging.DEBUG)
        log.propagate = False
        await self.channel.serve(grace=1)
        if self.engine:
            await self.engine.services.aclose()
        os._exit(0)  # the database is closed; a thread that is still searching need not finish


def _text(params: Json, name: str) -> str:
    return _typed(params.get(name), str)


def main() -> None:
    sys.setswitchinterval(0.00005)  # a turn must not queue behind a search in another thread
    gc.set_threshold(20_000)  # JSON makes many objects, and no cycles
    asyncio.run(Server().run())
