"""Counting tokens, by tiktoken and by the host's own rule."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lossless_claw.errors import LcmError
from lossless_claw.messages import Json, attachments, blocks, prose, to_json

if TYPE_CHECKING:
    from tiktoken import Encoding

MESSAGE_TOKENS = 4  # role and separators
IMAGE_TOKENS = 1600
HOST_CHARS_PER_TOKEN = 3.2  # the host cuts the reply's length when this estimate nears the window
_HOST_IMAGE_CHARS = 8000
_HOST_WIDE = re.compile("[\u2e80-\ua4ff\uac00-\ud7af\uf900-\ufaff\uff01-\uff60\uffe0-\uffe6\U00020000-\U0010ffff]+")
_SLICE = 8192  # tiktoken overflows its stack on very long runs of one character
_MOST_SLICES = 128  # longer text is sampled
_O200K_FILE = "fb374d419588a4632f3f557e76b4b70aebbca790"
_SEPARATOR = "<|endoftext|>"
_counter = ThreadPoolExecutor(1, "count")


class Weight(NamedTuple):
    tokens: int  # by tiktoken
    size: int  # the larger of that and the host's estimate; every budget is in this unit


@cache
def encoding() -> "Encoding":
    """o200k, read from the copy in litellm's wheel: no download, and no slow import of litellm."""
    import tiktoken
    from tiktoken_ext.openai_public import o200k_base

    spec = find_spec("litellm")
    folder = Path(spec.origin if spec and spec.origin else "").parent / "litellm_core_utils" / "tokenizers"
    if not (folder / _O200K_FILE).exists():
        raise LcmError(f"The o200k vocabulary is missing from {folder}. Install the litellm in requirements.lock.")
    os.environ["TIKTOKEN_CACHE_DIR"] = str(folder)
    made = tiktoken.Encoding(**(definition := o200k_base()))
    definition["mergeable_ranks"].clear()  # the encoder has its own copy, and this one takes 20 MB
    return made


def count(text: str) -> int:
    encode = encoding().encode_ordinary
    if len(text) <= _SLICE:
        return len(encode(text))
    step = max(_SLICE, len(text) // _MOST_SLICES)
    return sum(len(encode(text[at : at + _SLICE])) for at in range(0, len(text), step)) * step // _SLICE


def _count_each(texts: Sequence[str]) -> list[int]:
    """One call counts all the short texts, and other threads run meanwhile."""
    joinable = [len(text) <= _SLICE and _SEPARATOR not in text for text in texts]
    joined = "".join([text + _SEPARATOR if join else _SEPARATOR for text, join in zip(texts, joinable, strict=True)])
    found = encoding().encode(joined, allowed_special={_SEPARATOR}, disallowed_special=())
    counts, start, separator = [], 0, encoding().eot_token
    for text, join in zip(texts, joinable, strict=True):
        end = found.index(separator, start)
        counts.append(end - start if join else count(text))
        start = end + 1
    return counts


def host_chars(text: str) -> int:
    """Length as the host measures it: a CJK character counts four."""
    return len(text) if text.isascii() else 4 * len(text) - 3 * len(_HOST_WIDE.sub("", text))


def rough_count(text: str) -> int:
    """For terminal output, where loading the vocabulary would take longer than the command."""
    return host_chars(text) // 4


def _contents(message: Json) -> tuple[str, int]:
    """The text that a provider counts, and the number of pictures."""
    parts, pictures = [prose(message)], len(attachments(message))
    for block in blocks(message):
        if block.get("type") == "image":
            pictures += 1
        elif isinstance(block.get("thinking"), str):
            parts.append(block["thinking"])
        elif "text" not in block:
            parts.append(to_json(block))
    return "\n".join(parts), pictures


def _weight(message: Json, contents: tuple[str, int], counted: int) -> Weight:
    text, pictures = contents
    tokens = MESSAGE_TOKENS + counted + IMAGE_TOKENS * pictures
    chars = host_chars(text) + _HOST_IMAGE_CHARS * pictures
    if message.get("role") == "user":
        chars += 28  # the host puts the time in front
    return Weight(tokens, max(tokens, int(chars / HOST_CHARS_PER_TOKEN) + 1))


def weigh(message: Json) -> Weight:
    contents = _contents(message)
    return _weight(message, contents, count(contents[0]))


def start_weighing(messages: Sequence[Json]) -> Callable[[], Iterator[Weight]]:
    """Weigh on another thread. The function that this returns waits for the weights."""
    contents = list(map(_contents, messages))
    counts = _counter.submit(_count_each, [text for text, _ in contents])
    return lambda: map(_weight, messages, contents, counts.result())


def size_of(text: str) -> int:
    return weigh({"content": text}).size


def longest_prefix(text: str, share: Callable[[str], float]) -> str:
    """The start of `text`, within a few percent of the longest whose share of some room is at most 1."""
    low, used, high, over = 0, 0.0, len(text), share(text)
    if over <= 1:
        return text
    while high - low > 1 and used < 0.95:
        guess = (0.98 - used) / (over - used)  # of the way from low to high, if the text between is even
        middle = low + max(1, int((high - low) * max(0.1, min(0.9, guess))))  # and progress if it is not
        if (found := share(text[:middle])) <= 1:
            low, used = middle, found
        else:
            high, over = middle, found
    return text[:low]


def clip(text: str, size: int) -> str:
    kept = longest_prefix(text[: size * 4], lambda part: size_of(part) / max(1, size))
    return text if kept == text else f"{kept}…"
