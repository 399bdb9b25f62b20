"""JSON-RPC 2.0 over a pair of pipes, one message a line. Either end may call the other."""

import asyncio
import itertools
import json
import logging
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import IO, Any

from jsonrpcserver import Error, Success, async_dispatch_to_serializable

from lossless_claw.errors import InputError, LcmError
from lossless_claw.messages import Json, json_bytes, to_json

MAX_LINE_BYTES = 256 * 2**20
INVALID_PARAMS, INTERNAL_ERROR, SERVER_ERROR = -32602, -32603, -32000
Handler = Callable[..., Awaitable[Any]]
log = logging.getLogger("lcm")


class RemoteError(LcmError):
    """The other end answered with an error, or went away."""


def claim_stdio() -> tuple[IO[bytes], IO[bytes]]:
    """Keep standard output for the protocol; whatever a library prints goes to standard error."""
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return pipes


def _valid(message: Any) -> Any:
    """In place of jsonrpcserver's schema check, which takes most of its time per call."""
    if not (
        message["jsonrpc"] == "2.0"
        and isinstance(message["method"], str)
        and isinstance(message.get("params", {}), dict | list)
        and type(message.get("id")) in (str, int, float, type(None))
    ):
        raise ValueError("not a request")
    return message


def _as_method(handler: Handler) -> Handler:
    async def method(*args: Any, **kwargs: Any) -> Any:
        try:
            return Success(await handler(*args, **kwargs))
        except LcmError as error:
            return Error(INVALID_PARAMS if isinstance(error, InputError) else SERVER_ERROR, str(error))
        except Exception as error:
            log.exception("A call failed")
            return Error(INTERNAL_ERROR, f"Internal error: {error!r}")

    return method


class Channel:
    def __init__(self, reader: IO[bytes], writer: IO[bytes], handlers: Mapping[str, Handler]) -> None:
        self._reader, self._writer = reader, writer
        self._methods = {name: _as_method(handler) for name, handler in handlers.items()}
        self._ids = itertools.count(1)
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._answers: set[asyncio.Task[None]] = set()
        self._writing = threading.Lock()
        self.closed = False

    async def serve(self, grace: float = 0) -> None:
        """Run until the other end closes. Requests still running then get `grace` seconds."""
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def read() -> None:  # in a thread, as asyncio cannot watch standard input on every platform
            with suppress(RuntimeError):  # the loop has closed
                with suppress(OSError, ValueError), self._reader:
                    while line := self._reader.readline(MAX_LINE_BYTES):
                        while len(line) == MAX_LINE_BYTES and not line.endswith(b"\n"):
                            line = self._reader.readline(MAX_LINE_BYTES)  # its last part fails to parse
                        loop.call_soon_threadsafe(self._receive, line)
                loop.call_soon_threadsafe(ended.set)

        threading.Thread(target=read, daemon=True).start()
        await ended.wait()
        self.closed = True
        for call in self._calls.values():
            if not call.done():
                call.set_exception(RemoteError("the other process ended"))
        if self._answers and grace:
            await asyncio.wait(self._answers, timeout=grace)

    async def call(self, method: str, params: Json) -> Any:
        if self.closed:
            raise RemoteError("the other process ended")
        number = next(self._ids)
        self._calls[number] = asyncio.get_running_loop().create_future()
        self._send({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        try:
            return await self._calls[number]
        finally:
            del self._calls[number]

    def notify(self, method: str, params: Json) -> None:
        self._send({"jsonrpc": "2.0", "method": method, "params": params})

    def _send(self, message: object) -> None:
        line = json_bytes(to_json(message) + "\n")
        with self._writing, suppress(OSError, ValueError):  # a closed pipe also ends the reader
            self._writer.write(line)
            self._writer.flush()

    def _receive(self, line: bytes) -> None:
        if not line.strip():
            return
        try:
            message = json.loads(line)
        except (ValueError, RecursionError) as error:
            failure = {"code": -32700, "message": "Parse error", "data": str(error)}
            self._send({"jsonrpc": "2.0", "id": None, "error": failure})
            return
        if isinstance(message, dict) and "method" not in message and ("result" in message or "error" in message):
            self._settle(message)
        else:
            task = asyncio.create_task(self._answer(message))
            self._answers.add(task)
            task.add_done_callback(self._answers.discard)

    def _settle(self, response: Json) -> None:
        call = self._calls.get(response["id"]) if isinstance(response.get("id"), int) else None
        if call is None or call.done():
            return
        if isinstance(error := response.get("error"), dict):
            call.set_exception(RemoteError(str(error.get("data") or error.get("message"))))
        else:
            call.set_result(response.get("result"))

    async def _answer(self, message: Any) -> None:
        batch = isinstance(message, list) and bool(message)
        responses = [
            await async_dispatch_to_serializable(request, self._methods, deserializer=lambda x: x, validator=_valid)
            for request in (message if batch else [message])
        ]
        if responses := [response for response in responses if response]:
            self._send(responses if batch else responses[0])
