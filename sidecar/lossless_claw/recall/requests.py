"""The tools' parameters. `node-bridge/tools.json` is generated from this file by `scripts/generate.py`."""

from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from lossless_claw.errors import InputError
from lossless_claw.messages import Json

MAX_PATTERN_CHARS = 2000

Offset = Annotated[int, Meta(ge=0)]
Number = Annotated[int, Meta(ge=0, le=10**9)]
Line = Annotated[int, Meta(ge=1, description="Line number, from 1")]
Cap = Annotated[int, Meta(ge=1, description="Most tokens to return")]


class Scoped(Struct, rename="camel", kw_only=True):
    all_conversations: Annotated[bool, Meta(description="Also other conversations, where the operator allows")] = False
    conversation_id: Annotated[Number, Meta(description="Only this conversation: the first number in a msg_ id")] = 0


class Grep(Scoped):
    """Search everything said or done in this conversation, including what is now only summarised. Give a question,
    keywords, an identifier, a path, a "quoted phrase" or a regex, in any language. Returns the original words."""

    pattern: str
    mode: Annotated[Literal["auto", "full_text", "regex"], Meta(description="Leave out unless needed")] = "auto"
    scope: Literal["both", "messages", "summaries", "files"] = "both"
    since: Annotated[str, Meta(description="Such as 2026-03-14, yesterday or 3 days ago")] = ""
    before: str = ""
    sort: Literal["relevance", "recency", "hybrid"] = "relevance"
    limit: Annotated[int, Meta(ge=1, description="Most results")] = 200
    offset: Annotated[Offset, Meta(description="For the next page")] = 0
    file_ids: Annotated[list[str], Meta(description="Search only inside these msg_ or sum_ ids")] = []


class Paged(Scoped):
    id: Annotated[str, Meta(description="A sum_ or msg_ id")] = ""
    offset: Annotated[Offset, Meta(description="Start at this character of the message")] = 0
    start_line: Line = 1
    end_line: Annotated[Offset, Meta(description="Last line to return")] = 0
    token_cap: Cap = 10**6


class Describe(Paged):
    """Show one summary with the ids of its sources, or one message. With no id, show how this conversation is laid
    out: its summaries and their dates."""


class Expand(Paged):
    """Read original messages word for word: all under a summary, one message, or a range. Long text comes in pages;
    images come back as images."""

    through: Annotated[str, Meta(description="With a msg_ id: read on to this one")] = ""
    start_at: Annotated[str, Meta(description="With a sum_ id: the msg_ id to go on from")] = ""
    summary_ids: Annotated[list[str], Meta(description="Several ids, in place of id")] = []
    query: Annotated[str, Meta(description="In place of id: read around the best matches")] = ""


class ExpandQuery(Scoped):
    """Have another model read the relevant history and answer a question, citing message ids. Slower than lcm_grep;
    use it when the answer is spread over many messages."""

    prompt: Annotated[str, Meta(description="The question")]
    query: Annotated[str, Meta(description="Search words, if not the question's")] = ""
    summary_ids: Annotated[list[str], Meta(description="Read only under these ids")] = []
    max_tokens: Annotated[int, Meta(ge=1, description="Most tokens in the answer")] = 2000
    token_cap: Annotated[int, Meta(ge=1, description="Most tokens to read")] = 10**6
    timeout_ms: Annotated[int, Meta(ge=1)] = 10**6


TOOLS: dict[str, type[Scoped]] = {
    "lcm_grep": Grep,
    "lcm_describe": Describe,
    "lcm_expand": Expand,
    "lcm_expand_query": ExpandQuery,
}

Request = TypeVar("Request", bound=Scoped)


def parse(kind: type[Request], arguments: Json) -> Request:
    """Models send nulls for what they leave out, numbers for text, and one id for a list."""
    given = {key: value for key, value in arguments.items() if value not in (None, "")}
    given |= {key: str(given[key]) for key in ("pattern", "since", "before") if isinstance(given.get(key), int | float)}
    given |= {key: [given[key]] for key in ("summaryIds", "fileIds") if isinstance(given.get(key), str)}
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"Bad arguments: {error}.") from None
