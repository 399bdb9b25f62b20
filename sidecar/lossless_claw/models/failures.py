"""The ways in which a model call fails."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum

from lossless_claw.errors import LcmError
from lossless_claw.host_config import PLUGIN_ID
from lossless_claw.messages import Json
from lossless_claw.models.routes import Route


class Failure(Enum):
    """Each with its words, and the longest pause after it in seconds."""

    REFUSED = "refused access", 900
    NOT_FOUND = "was not found", 900
    RATE_LIMITED = "is rate limited", 300
    TOO_LONG = "has a smaller window than configured", 300
    TIMED_OUT = "timed out", 300
    UNAVAILABLE = "is unavailable", 120
    REJECTED = "gave no usable reply", 1800


_BY_STATUS = {
    **dict.fromkeys((400, 422), Failure.REJECTED),
    **dict.fromkeys((401, 402, 403), Failure.REFUSED),
    404: Failure.NOT_FOUND,
    408: Failure.TIMED_OUT,
    413: Failure.TOO_LONG,
    429: Failure.RATE_LIMITED,
}


class ModelError(LcmError):
    def __init__(self, kind: Failure, detail: str, retry_after: float = 0) -> None:
        super().__init__(f"{kind.value[0]}: {detail}")
        self.kind, self.retry_after = kind, retry_after


def _seconds(retry_after: str | None) -> float:
    with suppress(ValueError, TypeError):
        return float(retry_after or 0)
    with suppress(ValueError, TypeError):
        return parsedate_to_datetime(retry_after or "").timestamp() - time.time()
    return 0


def error_from(reply: Json, route: Route) -> ModelError:
    """Failures are told apart by status and exception type, never by their text."""
    kinds, status = reply.get("kinds") or [], reply.get("status")
    too_long = "ContextWindowExceededError" in kinds
    kind = Failure.TOO_LONG if too_long else _BY_STATUS.get(status or 0, Failure.UNAVAILABLE)
    detail = str(reply["error"])
    if "LLM_COMPLETION_NOT_AUTHORIZED" in kinds:
        kind, detail = Failure.REFUSED, f"set plugins.entries.{PLUGIN_ID}.llm.allowModelOverride to true. {detail}"
    if len(key := (route.litellm or {}).get("api_key") or "") > 4:
        detail = detail.replace(key, "***")
    detail = " ".join(detail.split())[:300].rstrip(".")
    return ModelError(kind, f"HTTP {status}, {detail}" if status else detail, _seconds(reply.get("retryAfter")))
