"""Formats figures as Markdown, and writes them into the manual's marked sections."""

import re
from pathlib import Path

import pandas as pd

DOCS = Path(__file__).parents[1] / "docs"
IMAGES = DOCS / "img"


def number(value):
    """Three significant digits."""
    if isinstance(value, str) or pd.isna(value):
        return value if isinstance(value, str) else ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def duration(seconds):
    unit, size = next((u, s) for u, s in [("s", 1), ("ms", 1e-3), ("µs", 0)] if seconds >= s)
    return f"{number(seconds / (size or 1e-6))} {unit}"


def markdown(table):
    table = table.reset_index()
    lines = [list(table.columns), ["---"] * table.shape[1], *table.map(number).to_numpy()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def write_section(page, name, text):
    """Replaces what lies between <!-- name --> and <!-- end --> on a page."""
    pattern = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    old_page = (DOCS / page).read_text("utf-8")
    new_page, n_found = pattern.subn(lambda _: f"{text}\n", old_page, count=1)
    if not n_found:
        raise LookupError(f"{page} has no section {name!r}")
    (DOCS / page).write_text(new_page, "utf-8")
