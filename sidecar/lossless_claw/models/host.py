"""What the engine may ask of OpenClaw."""

import os
from typing import Protocol

from lossless_claw.errors import LcmError
from lossless_claw.messages import Json, field


class Host(Protocol):
    async def config(self) -> Json:
        """The parts of OpenClaw's config that concern models, tools and this plugin."""

    async def login(self, provider: str) -> Json:
        """`apiKey` and `mode` for a provider, or nothing."""

    async def complete(self, request: Json) -> Json:
        """A completion through the host's own login."""


class FileHost:
    """Outside OpenClaw: its config file if there is one, and litellm's usual variables for the keys."""

    def __init__(self, config: Json) -> None:
        self._config = config

    async def config(self) -> Json:
        return self._config

    async def login(self, provider: str) -> Json:
        key = field(self._config, "models", "providers", provider, "apiKey")
        return {"apiKey": os.path.expandvars(key), "mode": "api-key"} if isinstance(key, str) else {}

    async def complete(self, request: Json) -> Json:
        raise LcmError("only the running gateway has this login; try `/lcm doctor` in a chat")
