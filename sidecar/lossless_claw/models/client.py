"""Calling a model: one interface over both transports, with back-off, the daily cap and the record of spend."""

import asyncio
import base64
import re
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from lossless_claw import tokens
from lossless_claw.config import Settings
from lossless_claw.errors import ConfigError, LcmError
from lossless_claw.messages import Json, well_formed
from lossless_claw.models import routes
from lossless_claw.models.failures import Failure, ModelError, error_from
from lossless_claw.models.host import Host
from lossless_claw.models.routes import Route
from lossless_claw.models.worker import Worker
from lossless_claw.store import ledger
from lossless_claw.store.database import Database
from lossless_claw.store.failures import FAILURES
from lossless_claw.store.problems import Problems

THINKING_TOKENS = 4000
_THINKING = re.compile(r"\A\s*<(think|thinking|reasoning)>.*?(</\1>|\Z)", re.DOTALL)
EMBEDDED_AT_ONCE = 64  # Gemini takes 100, and litellm does not split a batch


@dataclass
class _Health:
    failures: int = 0  # in a row
    until: float = 0
    firm: bool = False  # the provider named the time
    patience: int = 1  # on the timeout; a slow local model gets more each time
    thinks: bool = False  # it has run out of room for its reply before
    window: int = 0


class Models:
    def __init__(self, db: Database, settings: Settings, host: Host, problems: Problems) -> None:
        self.settings, self.host = settings, host
        self._db, self._problems = db, problems
        self._health: dict[str, _Health] = defaultdict(_Health)
        self._talker, self._embedder = Worker(), Worker()

    def close(self) -> None:
        self._talker.close()
        self._embedder.close()

    async def routes(self, purpose: str, session_model: str) -> list[Route]:
        """The models to try, in order. One that cannot be resolved is reported and left out."""
        config, found = await self.host.config(), []
        for name, provider in routes.candidates(purpose, self.settings, config, session_model):
            try:
                found.append(await routes.resolve(name, provider, self.host, config))
                self._problems.clear(f"name {name}")
            except ConfigError as error:
                self._problems.report(f"name {name}", f"{error} Summaries are made without a model meanwhile.")
        return found

    def window(self, route: Route) -> int:
        return self._health[route.name].window or route.window

    def pause(self, route: Route) -> float:
        return max(0, self._health[route.name].until - time.monotonic())

    def is_strained(self) -> bool:
        """Whether to send one call at a time. A local server that timed out was probably queueing them."""
        return bool(self._health) and all(health.failures or health.patience > 1 for health in self._health.values())

    def probe_again(self) -> None:
        for health in self._health.values():
            health.until = health.until if health.firm else 0

    def capped(self, share: float) -> float:
        """The seconds to wait, if today's calls have used up this share of the daily cap."""
        cap, today = self.settings.daily_token_cap, ledger.spend(self._db, today=True)
        topic, what = ("cap", "Summaries by a model are") if share == 1 else ("backlog", "Summarising old history is")
        if not cap or today["input"] + today["output"] < cap * share:
            self._problems.clear(topic)
            return 0
        self._problems.report(topic, f"{what} paused until midnight UTC by dailyTokenCap ({cap:,}).")
        return 86_401 - time.time() % 86_400

    async def complete(
        self,
        route: Route,
        purpose: str,
        system: str,
        prompt: str,
        most: int,
        check: Callable[[str], None] | None = None,
    ) -> str:
        """The reply's text, or a ModelError. `check` may reject a reply by raising one."""
        health, usage = self._health[route.name], ledger.Usage()
        most = min(most + THINKING_TOKENS * (route.reasoning or health.thinks), self.window(route) // 3)
        try:
            reply = await self._send(
                route, system, prompt, most, self.settings.summary_timeout_ms * health.patience / 1000
            )
            if "error" in reply:
                raise error_from(reply, route)
            text = well_formed(_THINKING.sub("", reply.get("text") or "")).strip()
            usage = self._usage(route, reply.get("usage") or {}, system + prompt, text)
            if reply.get("stop") == "length":
                health.thinks |= tokens.count(text) < most / 2  # the rest went on reasoning, not on rambling
                raise ModelError(Failure.REJECTED, "it was cut off")
            if reply.get("stop") in ("content_filter", "error"):
                raise ModelError(Failure.REJECTED, f"the provider broke it off ({reply['stop']})")
            if not text:
                raise ModelError(Failure.REJECTED, "it was empty, or only reasoning")
            if check:
                check(text)
        except ModelError as error:
            self._record(purpose, route, usage, error.kind.name.lower())
            await self._back_off(route, error)
            raise
        self._record(purpose, route, usage)
        health.failures, health.until = 0, 0
        self._problems.clear(f"model {route.name}")
        return text

    async def _send(self, route: Route, system: str, prompt: str, most: int, seconds: float) -> Json:
        asked = [{"role": "user", "content": prompt}]
        if route.litellm is None:
            model = {} if route.is_default else {"model": route.name}
            request = {
                "systemPrompt": system,
                "messages": asked,
                "maxTokens": most,
                "timeoutMs": seconds * 1000,
                **model,
            }
            call = self.host.complete(request)
        else:
            request = {
                "messages": [{"role": "system", "content": system}, *asked],
                "max_tokens": most,
                "timeout": seconds,
            }
            local = {"num_ctx": min(self.window(route), 32_768)} if route.litellm["model"].startswith("ollama") else {}
            call = self._talker.call("complete", route.litellm | request | local)
        try:
            return await asyncio.wait_for(call, seconds + (30 if route.litellm else 0))  # litellm may have to load
        except TimeoutError:
            raise ModelError(Failure.TIMED_OUT, f"no reply in {seconds:g} s") from None
        except LcmError as error:
            raise ModelError(Failure.UNAVAILABLE, str(error)) from None

    @staticmethod
    def _usage(route: Route, given: Json, prompt: str, text: str) -> ledger.Usage:
        """Where the provider reports no counts, ours stand in, so that the cap still holds."""
        sent, received = given.get("input") or tokens.count(prompt), given.get("output") or tokens.count(text)
        priced = (sent * route.prices.get("input", 0) + received * route.prices.get("output", 0)) / 1e6
        return ledger.Usage(sent, given.get("cached") or 0, received, priced or given.get("cost") or 0)

    def _record(self, purpose: str, route: Route, usage: ledger.Usage, error: str = "") -> None:
        with suppress(*FAILURES):  # the reply is worth more than its record
            ledger.record(self._db, purpose, route.name, usage, error)

    async def _back_off(self, route: Route, error: ModelError) -> None:
        health, first = self._health[route.name], not self.pause(route)
        if first:  # calls that ran side by side fail as one
            health.failures += 1
            health.patience = min(8, health.patience * (2 if error.kind is Failure.TIMED_OUT else 1))
            if error.kind is Failure.TOO_LONG:
                health.window = max(2048, min(self.window(route), 32_768) // 2)
        backed_off = min(2.0 ** min(health.failures - 1, 20), error.kind.value[1])
        health.until = max(health.until, time.monotonic() + max(backed_off, min(error.retry_after, 86_400)))
        health.firm = error.retry_after > 0 or (health.firm and not first)
        if error.kind is Failure.NOT_FOUND:
            error.args = (f"{error} Known names: {', '.join(routes.known_names(await self.host.config()))}",)
        cause = f"The model {route.name} {error}. It will be tried again; summaries are made without it meanwhile."
        self._problems.report(f"model {route.name}", cause, same=error.kind.name)

    async def prices(self, route: Route) -> Json:
        """Per million tokens, from the host's config or litellm's list. Empty when unknown."""
        if any(route.prices.values()) or route.litellm is None:
            return route.prices
        return await self._talker.call("prices", {"model": route.name})

    async def embed(self, texts: list[str]) -> list[bytes]:
        route = await routes.for_embedding(self.settings.embedding_model, self.host)
        timeout = self.settings.summary_timeout_ms / 1000
        arguments = route.litellm | {"timeout": timeout} if route.litellm else {"local": route.name}
        vectors = []
        for at in range(0, len(texts), EMBEDDED_AT_ONCE):
            reply = await self._embedder.call("embed", {"texts": texts[at : at + EMBEDDED_AT_ONCE], **arguments})
            if "error" in reply:
                raise error_from(reply, route)
            vectors += [base64.b64decode(vector) for vector in reply["vectors"]]
        return vectors
