"""The process that holds litellm or an ONNX model. They are slow to load and large, so it ends when idle."""

import asyncio
import base64
import os
import subprocess
import sys
from contextlib import suppress
from typing import Any

from lossless_claw.channel import Channel, claim_stdio
from lossless_claw.messages import Json

IDLE_SECONDS = 300
# Or litellm fetches lists from GitHub.
_OFFLINE = ("LITELLM_OFFLINE_MODE", "LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS")


class Worker:
    """The serving process's handle on one worker, which starts with the first call."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._channel: Channel | None = None
        self._serving: asyncio.Task[None] | None = None
        self._idle: asyncio.TimerHandle | None = None
        self._calls = 0

    async def call(self, method: str, params: Json) -> Json:
        if self._channel is None or self._channel.closed:
            self.close()
            command = [sys.executable, "-P", "-m", __name__]
            self._process = process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert process.stdin and process.stdout
            self._channel = Channel(process.stdout, process.stdin, {})
            self._serving = asyncio.create_task(self._channel.serve())
        if self._idle:
            self._idle.cancel()
        self._calls += 1
        try:
            return dict(await self._channel.call(method, params))
        finally:
            self._calls -= 1
            if not self._calls:
                self._idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.close)

    def close(self) -> None:
        if self._process and self._process.stdin:
            self._process.kill()
            self._process.wait()
            with suppress(OSError):
                self._process.stdin.close()
        self._process = self._channel = None


def _litellm() -> Any:
    os.environ |= dict.fromkeys(_OFFLINE, "True") | {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "CRITICAL"}
    import litellm

    litellm.suppress_debug_info = litellm.drop_params = True
    litellm.DEFAULT_MAX_RETRIES = 0  # we back off ourselves, and its embedding calls ignore `max_retries`
    return litellm


def _failure(error: Exception) -> Json:
    headers = getattr(error, "litellm_response_headers", None) or getattr(
        getattr(error, "response", None), "headers", {}
    )
    kinds = [kind.__name__ for kind in type(error).__mro__]
    status = getattr(error, "status_code", None)
    return {"error": str(error), "kinds": kinds, "status": status, "retryAfter": headers.get("retry-after")}


async def complete(**arguments: Any) -> Json:
    litellm = await asyncio.to_thread(_litellm)
    try:
        response = await litellm.acompletion(**arguments, max_retries=0)
        choice, usage = response.choices[0], getattr(response, "usage", None)
    except Exception as error:
        return _failure(error)
    native = (getattr(choice, "provider_specific_fields", None) or {}).get("native_finish_reason")
    stop = "error" if native in ("error", "network_error") else choice.finish_reason  # litellm calls those "stop"
    counts = {
        "input": getattr(usage, "prompt_tokens", 0),
        "output": getattr(usage, "completion_tokens", 0),
        "cached": getattr(getattr(usage, "prompt_tokens_details", None), "cached_tokens", 0),
        "cost": response._hidden_params.get("response_cost"),
    }
    return {"text": choice.message.content, "stop": stop, "usage": counts}


async def prices(model: str) -> Json:
    listed = (await asyncio.to_thread(_litellm)).model_cost
    entry = listed.get(model) or listed.get(model.partition("/")[2]) or {}
    return {
        kind: entry[f"{kind}_cost_per_token"] * 1e6 for kind in ("input", "output") if f"{kind}_cost_per_token" in entry
    }


async def embed(texts: list[str], local: str = "", **arguments: Any) -> Json:
    """Unit vectors, as base64 of signed bytes."""
    import numpy as np

    from lossless_claw.models import onnx

    try:
        if local:
            vectors = await asyncio.to_thread(onnx.embed, local, texts)
        else:
            litellm = await asyncio.to_thread(_litellm)
            response = await litellm.aembedding(input=texts, **arguments, max_retries=0)
            ordered = sorted(response.data, key=lambda item: item["index"])
            vectors = np.array([item["embedding"] for item in ordered], dtype=np.float32)
    except Exception as error:
        return _failure(error)
    scaled = vectors / (np.abs(vectors).max(axis=1, keepdims=True) + 1e-9) * 127
    return {"vectors": [base64.b64encode(row.round().astype(np.int8).tobytes()).decode() for row in scaled]}


async def _main() -> None:
    if hasattr(os, "nice"):
        os.nice(10)  # turns come first
    await Channel(*claim_stdio(), {"complete": complete, "prices": prices, "embed": embed}).serve()
    os._exit(0)  # without waiting for a thread that is still loading a library


if __name__ == "__main__":
    asyncio.run(_main())
