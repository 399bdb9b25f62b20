"""From text to search terms, the same way for what is stored and for what is asked."""

import re
import threading
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import add

import Stemmer

PASSAGE_CHARS = 1000
LONGEST_WORD = 256

# Scripts without spaces between words, and Korean, whose words carry their particles: indexed as pairs of characters.
_PAIRED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc-\u30ff"
    "\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
)
_RUN = re.compile(f"([{_PAIRED}]+)")
_WORD = re.compile(r"[^\W_]+")
_ASCII_GAPS = bytes(code if chr(code).isalnum() else 32 for code in range(256))
_ACCENT = re.compile("[\u0300-\u036f]")
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_DIGEST = re.compile("[0-9a-f]{8,}")
_BREAKS = ("\n", ". ", "。", "！", "？", " ", "，", ",")

_STOP_TEXT = """a about after again all also am an and any are as at be because been before being both but by can could
d did do does doing for from had has have having he her here hers him his how i if in into is it its just ll m me
more most my no nor not of on or other our ours re s she should so some such t than that the their theirs them then
there these they this those to too us ve very was we were what when where which while who whom whose why will with
would you your yours 什么 怎么 哪些 哪里 哪个 为什 多少 是什 是谁 如何"""
STOP_WORDS = frozenset(_STOP_TEXT.split())

# English forms that a suffix stemmer cannot join.
_IRREGULAR_TEXT = """ate:eat became:become began:begin begun:begin bought:buy broke:break broken:break brought:bring
built:build came:come caught:catch children:child chose:choose chosen:choose drank:drink drawn:draw drew:draw
driven:drive drove:drive eaten:eat fallen:fall feet:foot fell:fall felt:feel flew:fly flown:fly forgot:forget
forgotten:forget fought:fight found:find gave:give given:give gone:go got:get gotten:get grew:grow grown:grow
heard:hear held:hold kept:keep knew:know known:know led:lead lost:lose made:make meant:mean men:man met:meet
mice:mouse paid:pay ran:run rode:ride said:say sang:sing sat:sit saw:see seen:see sent:send slept:sleep sold:sell
spent:spend spoke:speak spoken:speak stole:steal stolen:steal stood:stand swam:swim taken:take taught:teach
teeth:tooth thought:think threw:throw thrown:throw told:tell took:take understood:understand went:go woke:wake
women:woman won:win wore:wear worn:wear written:write wrote:write"""
_IRREGULAR = dict(pair.split(":") for pair in _IRREGULAR_TEXT.split())


def fold(text: str) -> str:
    """Remove accents and width variants."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))


def split(text: str) -> tuple[list[str], list[str]]:
    """The words of `text`, and its runs of paired script."""
    if text.isascii():
        return text.encode().translate(_ASCII_GAPS).decode().split(), []
    text = fold(text)
    parts = _RUN.split(text)
    return _WORD.findall(" ".join(parts[::2])), parts[1::2]


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.stem: Callable[[str], str] = Stemmer.Stemmer("english", 0).stemWord  # which is not thread-safe


_thread = _PerThread()


def stem(word: str) -> str:
    """The term for a lower-case word."""
    return _thread.stem(_IRREGULAR.get(word, word)) if word.isalpha() else word


@lru_cache(maxsize=20_000)
def _term(word: str) -> str:
    folded = word.casefold()
    return "" if folded in STOP_WORDS else stem(folded)


def word_terms(word: str) -> str:
    """The terms for a word, joined by spaces: its stem, and those of its camelCase or numbered parts."""
    parts = _PART.findall(word) if word.isascii() else ()
    if len(parts) < 2 or _DIGEST.fullmatch(whole := word.lower()):
        return _term(word)
    return " ".join(["" if whole in STOP_WORDS else stem(whole), *map(_term, parts)])


def pairs(run: str) -> list[str]:
    return list(map(add, run, run[1:]))


def query_terms(text: str) -> list[str]:
    """Distinct terms, in order. A lone paired character ends in `*`, as it stands for each pair that it opens."""
    words, runs = split(text)
    terms = " ".join(map(word_terms, words)).split()
    for run in runs:
        terms += [pair for pair in pairs(run) if pair not in STOP_WORDS] if len(run) > 1 else [f"{run}*"]
    return list(dict.fromkeys(terms))


def passages(text: str, start: int, end: int, length: int = PASSAGE_CHARS) -> Iterator[tuple[int, int]]:
    """Cut `text[start:end]` into spans of about `length`, at line or sentence ends where there are any."""
    while end - start > length * 1.25:
        limit = start + length
        cuts = (at + len(mark) for mark in _BREAKS if (at := text.rfind(mark, start + length // 2, limit)) >= 0)
        cut = next(cuts, limit)
        yield start, cut
        start = cut
    if end > start:
        yield start, end
