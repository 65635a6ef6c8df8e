"""Numbers, also as text with a unit, a currency or separators. Python's `float` reads them."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from vmse._table._cells import is_number, plain_number
from vmse._table._columns._base import MeasuredColumn, Unreadable

_SYMBOL = r"[$\u00a2-\u00a5\u20a0-\u20bf\u0e3f]"
_CURRENCY = (
    rf"[A-Z]{{0,3}}{_SYMBOL}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|[A-Z]{{3}}(?= \d+[.,])"
)
_DIGITS = r"(?:\d{1,3}(?:(?:,\d\d)*[.,' ]\d{3})+|\d+)(?:[.,]\d+)?(?:[eE][-+]?\d+)?|[.,]\d+"
_UNIT = rf"[%\u2030\"']|{_SYMBOL}?(?:(?:sq|fl)\.? )?°? ?(?:[^\W\d_]+[23]?\.?)?(?:/[^\W\d_]+[23]?)?"
_AMOUNT = re.compile(rf"([-+]?) ?({_CURRENCY})? ?([-+]?)({_DIGITS}) ?({_UNIT})")
_BOOKKEEPING_SIGNS = re.compile(r"[()]|,?-$")
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# The decimal mark and the thousands mark, in order of preference.
_NOTATIONS = [(".", ""), (",", ""), (".", ","), (",", "."), (".", " "), (",", " "), (".", "'")]


class Amount(NamedTuple):
    sign: str
    digits: str
    unit: str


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
        unsigned = _BOOKKEEPING_SIGNS.sub("", value)
        return plain_number(value) is not None or split_amount(unsigned) is not None

    @classmethod
    def fit(cls, values: list[Any]) -> Self:
        texts = [value for value in values if isinstance(value, str)]
        if all(plain_number(text) is not None for text in texts):
            return cls()
        amounts = {text: amount for text in texts if (amount := split_amount(text))}
        if not amounts:
            return cls()
        unit = Counter(amount.unit for amount in amounts.values()).most_common(1)[0][0]
        marked = {text: a.digits for text, a in amounts.items() if not a.digits.isdecimal()}
        decimal, thousands = next(
            (n for n in _NOTATIONS if all(map(_notation(*n).fullmatch, marked.values()))),
            _NOTATIONS[0],
        )
        if mark := thousands or decimal.strip("."):
            with_mark = [text for text, digits in marked.items() if mark in digits]
            if all(_THOUSANDS_OR_DECIMALS.fullmatch(marked[text]) for text in with_mark):
                raise Unreadable(with_mark[0], f"may have {mark!r} for thousands or for decimals")
        return cls(unit, decimal, thousands)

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
