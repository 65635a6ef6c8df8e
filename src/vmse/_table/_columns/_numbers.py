"""Numbers, also as text with a unit, a currency or separators. Python's `float` reads them."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Floats
from vmse._table._cells import is_number, plain_number
from vmse._table._columns._base import MeasuredColumn, Unreadable

_SYMBOL = r"[$\u00a2-\u00a5\u20a0-\u20bf\u0e3f]"
_CURRENCY = (
    rf"[A-Z]{{0,3}}{_SYMBOL}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|BRL|MXN|ZAR"
    r"|(?:Rs|Rp|[Kk]r|Fr)\.?|zł"
)
# A word before an integer makes a name, as in Store 12, but not before a fraction.
_PREFIX = rf"{_CURRENCY}|[%~<>=≈≤≥'\"]=?|(?:about|approx\.?|ca\.)|[^\W\d_]+\.?(?= \d+[.,]\d\d)"
_DIGITS = r"(?:\d{1,3}(?:(?:,\d\d)*[.,' ]\d{3})+|\d+)(?:[.,]\d+)?(?:[eE][-+]?\d+)?|[.,]\d+"
_SUFFIX = r"(?:[^\d.,:_-]\D{0,20}?(?:(?<=[a-z])[23]|/10{1,2}\D{0,2})?|/10{1,2})?"
_AMOUNT = re.compile(rf"([-+]?) ?({_PREFIX})? ?([-+]?)({_DIGITS}) ?({_SUFFIX})")
_COMPOUND = re.compile(
    r"\d+ ?(?:'|ft|st|lbs?)[ .-]*[\d.]+ ?(?:\"|''|in|lbs?|oz)?|\d+ \d/\d+|.*\d ?±.*"
)
_BOOKKEEPING_SIGNS = re.compile(r"[()]|[.,]?-$")
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_COMMA_IS_THOUSANDS = {"$", "US$", "USD", "£", "GBP", "¥", "JPY", "₹", "INR"}
# Where the text after the digits varies, these tell mixed units from codes such as 12A.
_USUAL_UNIT = re.compile(
    r"|%|[kmb]|[bm]n|[bm]illion|thousand|lakh|crore|[kmgt]b|[mk]?g|t|lb|oz|[mck]m|mi|mile|in|ft|m2"
    r"|sqft|[mc]?l|m?s|sec|second|min|minute|hr?|hour|d|day|w|week|month|yr?|year|°[cf]|kwh?|b?hp"
    r"|mph|km/h|[kmg]?hz",
    re.IGNORECASE,
)
# The decimal mark and the thousands mark, in order of preference.
_NOTATIONS = [(".", ""), (",", ""), (".", ","), (",", "."), (".", " "), (",", " "), (".", "'")]


class Amount(NamedTuple):
    sign: str
    digits: str
    unit: str

    @property
    def is_usual(self) -> bool:
        """Whether it is plainly a measurement, even among others in other units."""
        is_known = _USUAL_UNIT.fullmatch(self.unit) or re.search(_CURRENCY, self.unit)
        return bool(is_known or not self.digits.isdecimal())


def is_respelled_number(text: str) -> bool:
    """Such as 1,200 or $5, and not a word such as "unknown", ">20" or "2A"."""
    return NumberColumn.resembles(text) and not re.search(r"[^\W\d]|[<>+≤≥]", text)


def split_amount(text: str) -> Amount | None:
    match = _AMOUNT.fullmatch(text)
    if not match or (match[1] and match[3]):
        return None
    # Case tells mW from MW, but not Years from year.
    unit = match[5].lower().removesuffix("s") if len(match[5]) > 2 else match[5]
    return Amount(match[1] or match[3], match[4], (match[2] or "") + unit)


@cache
def _notation(decimal: str, thousands: str) -> re.Pattern[str]:
    point, gap = re.escape(decimal), re.escape(thousands)
    grouped = rf"[1-9]\d{{0,2}}({gap}\d\d)*({gap}\d{{3}})+|" if thousands else ""
    return re.compile(rf"({grouped}\d*)({point}\d+)?([eE][-+]?\d+)?")


def _choose_notation(digits: dict[str, str], unit: str) -> tuple[str, str]:
    """`digits` maps each cell to its digits and marks."""
    marked = {text: part for text, part in digits.items() if not part.isdecimal()}
    fitting = [n for n in _NOTATIONS if all(map(_notation(*n).fullmatch, marked.values()))]
    if unit in _COMMA_IS_THOUSANDS and (".", ",") in fitting:
        return ".", ","
    if not fitting or fitting[0] == _NOTATIONS[0]:
        return _NOTATIONS[0]
    decimal, thousands = fitting[0]
    mark = thousands or decimal
    with_mark = [text for text, part in marked.items() if mark in part]
    if all(_THOUSANDS_OR_DECIMALS.fullmatch(marked[text]) for text in with_mark):
        raise Unreadable(with_mark[0], f"may have {mark!r} for thousands or for decimals")
    return decimal, thousands


def _refuse_points_for_thousands(digits: dict[str, str]) -> None:
    """Beside 950, many cells like 1.234 and none like 1.23 are hardly fractions."""
    marked = [text for text, part in digits.items() if not part.isdecimal()]
    if 10 <= len(marked) < len(digits) and all(
        "." in digits[text] and _THOUSANDS_OR_DECIMALS.fullmatch(digits[text]) for text in marked
    ):
        raise Unreadable(marked[0], "may have '.' for thousands or for decimals")


def misread_thousands(numbers: Floats) -> float | None:
    """One of the numbers, if they look as 950 and 17.215 (for 17,215) do to a CSV reader."""
    sizes = np.abs(numbers[~np.isnan(numbers)])
    is_whole = sizes == sizes.round()
    fractions = sizes[~is_whole]
    if len(fractions) < 10 or fractions.min() < 1 or sizes.max() >= 1000:
        return None
    has_three_places = (fractions == fractions.round(3)).all() and (
        np.mean(fractions != fractions.round(2)) > 0.7
    )
    n_larger = len(np.unique(sizes[sizes > fractions.max()]))
    return float(fractions[0]) if has_three_places and n_larger >= 2 else None


@dataclass(frozen=True)
class NumberColumn(MeasuredColumn):
    unit: str = ""
    decimal: str = "."
    thousands: str = ""
    origin: int = 0  # Taken from integers that float64 would round, before it can.

    measure = "number"
    advice = (
        "Correct or blank that cell, or convert the column to numbers, as pandas.read_csv does "
        "with decimal=, thousands= and na_values="
    )

    def __post_init__(self) -> None:
        if (self.decimal, self.thousands) not in _NOTATIONS or abs(self.origin) > 2**128:
            raise ValueError("A numeric column's marks or origin are inconsistent.")

    @property
    def is_plain(self) -> bool:
        return not (self.origin or self.thousands == "." or self._needs_unit)

    @property
    def _needs_unit(self) -> bool:
        """A bare 0.5 may be 0.5% or 50%, and 950 beside 1.2k is not 950k."""
        return bool(self.unit) and not re.fullmatch(_CURRENCY, self.unit)

    @classmethod
    def resembles(cls, value: Any) -> bool:
        if not isinstance(value, str):
            return is_number(value)
        return plain_number(value) is not None or bool(
            _AMOUNT.fullmatch(_BOOKKEEPING_SIGNS.sub("", value)) or _COMPOUND.fullmatch(value)
        )

    @classmethod
    def share_of(cls, values: list[Any]) -> float:
        """Leaves out codes such as 12A and 12 High Street, unless most end alike."""
        amounts = [a for v in values if isinstance(v, str) and (a := split_amount(v))]
        odd = Counter(amount.unit for amount in amounts if not amount.is_usual)
        n_codes = odd.total() - max(odd.values(), default=0)
        return super().share_of(values) - n_codes / len(values)

    @classmethod
    def fit(cls, values: list[Any]) -> Self:
        texts = [value for value in values if isinstance(value, str)]
        if all(plain_number(text) is not None for text in texts):
            _refuse_points_for_thousands({text: text.lstrip("+-") for text in texts})
            return cls()
        amounts = {text: amount for text in texts if (amount := split_amount(text))}
        if not amounts:
            return cls()
        unit = Counter(amount.unit for amount in amounts.values()).most_common(1)[0][0]
        digits = {text: amount.digits for text, amount in amounts.items()}
        _refuse_points_for_thousands(digits)
        return cls(unit, *_choose_notation(digits, unit))

    def read_array(self, cells: NDArray[Any]) -> NDArray[Any] | None:
        return cells if self.is_plain and cells.dtype.kind in "biuf" else None

    def read_cell(self, value: Any) -> float:
        number, unit = self._number_and_unit(value)
        if unit != self.unit and (unit or (self._needs_unit and number)):
            has = f"the unit {self.unit!r}" if self.unit else "no unit"
            raise Unreadable(value, f"differs from the column's other cells: they have {has}")
        try:
            return float(number - self.origin)
        except OverflowError:
            raise Unreadable(value, "is too large for float64") from None

    def _number_and_unit(self, value: Any) -> tuple[Any, str]:
        if is_number(value):
            if self.thousands == "." and isinstance(value, float) and 0 < abs(value) < 1000:
                raise Unreadable(value, "may have had its thousands mark taken for a decimal point")
            return value.item() if hasattr(value, "item") else value, ""
        if not isinstance(value, str):
            raise Unreadable(value, "is not a real number")
        if self.decimal == "." and (number := plain_number(value)) is not None:
            return number, ""
        amount = split_amount(value)
        if amount is None:
            raise Unreadable(value, "is not a number")
        if not _notation(self.decimal, self.thousands).fullmatch(amount.digits):
            spelling = f"1{self.thousands}234{self.decimal}5"
            raise Unreadable(value, f"is not written like {spelling}")
        digits = amount.digits.replace(self.thousands, "").replace(self.decimal, ".")
        return plain_number(amount.sign + digits), amount.unit
