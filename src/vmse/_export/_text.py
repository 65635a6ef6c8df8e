"""Reads text with ONNX's few string operators. Each value here has one dimension."""

import re

import numpy as np

from vmse._export._graph import TEXT, Value, concatenate

# Short enough that no cast overflows.
NUMBER = r"[-+]?(\d{1,99}\.?\d{0,99}|\.\d{1,99})([eE][-+]?0?\d\d?)?"
CLOCK = r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,6})?)?"
DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
MOMENT = rf"{DATE}([T ]{CLOCK}(Z|[-+]\d\d:\d\d)?)?"
MARCH_OF_YEAR_0 = -719_468  # In days since 1970.


def matches(text: Value, pattern: str) -> Value:
    return text.op("RegexFullMatch", pattern=pattern)


def literal(text: str) -> str:
    """A pattern for just this text, in the syntax of RE2."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", text)


def split(text: Value, delimiter: str, n_parts: int) -> tuple[list[Value], Value]:
    """Exactly so many parts, padded with "", and their true number. "" splits at runs of spaces."""
    # One more row, which has all the parts, fixes the result's width.
    widened = concatenate([text, text.like([(delimiter or " ").join("a" * n_parts)])], 0)
    found = text.graph.node(
        "StringSplit", [widened], [TEXT, np.int64], delimiter=delimiter, maxsplit=n_parts - 1
    )
    parts, counts = (value.op("Slice", [0], text.n_rows) for value in found)
    return [parts.take(place, 1) for place in range(n_parts)], counts


def replace(text: Value, old: str, new: str, most: int = 1) -> Value:
    (joined, *others), counts = split(text, old, most + 1)
    for place, part in enumerate(others, start=1):
        if new:
            joined = joined.followed_by(text.like(new).where(counts > place, ""))
        joined = joined.followed_by(part)
    return joined


def tidy(text: Value, n_words: int) -> Value:
    """With single spaces between the first words, and none around them."""
    return replace(text, "", " ", n_words)


def lower(text: Value) -> Value:
    """Of ASCII's letters: every machine has this locale."""
    return text.op("StringNormalizer", case_change_action="LOWER", is_case_sensitive=1, locale="C")


def read_number(text: Value) -> Value:
    """NaN unless it is a plain number."""
    is_number = matches(text, NUMBER)
    return text.where(is_number, "0").astype(np.float64).where(is_number, np.nan)


def read_clock(text: Value) -> Value:
    """Microseconds, from text that has hours and minutes, and perhaps seconds."""
    parts = split(text.followed_by(":0"), ":", 4)[0][:3]
    hours, minutes, seconds = (part.astype(np.float64) for part in parts)
    return (((hours * 60 + minutes) * 60 + seconds) * 1e6).op("Round")


def read_moment(text: Value) -> tuple[Value, Value]:
    """Local microseconds since 1970, and their lead on UTC, from text that matches `MOMENT`."""
    spaced = replace(replace(text, "T", " "), "Z", "")
    date, rest = split(spaced.followed_by(" 0:0"), " ", 3)[0][:2]
    clock, offset = split(replace(rest, "-", "+").followed_by("+0:0"), "+", 3)[0][:2]
    year, month, day = (part.astype(np.int64) for part in split(date, "-", 3)[0])
    # Counted from March, so that a leap day comes last.
    months = year * 12 + month - 3
    years = months / 12
    days = years * 365 + years / 4 - years / 100 + years / 400 + (months % 12 * 153 + 2) / 5
    local = (days + day + (MARCH_OF_YEAR_0 - 1)).astype(np.float64) * 86_400e6 + read_clock(clock)
    lead = read_clock(offset)
    return local, lead.op("Neg").where(matches(rest, ".*-.*"), lead)
