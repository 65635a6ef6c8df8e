"""A regressor's distribution, and a classifier's sets."""

import numpy as np

from vmse._networks import Floats, Networks
from vmse._storage._nodes import Node, node
from vmse._storage._schema._record import FLOATS, NONE, Array, Many, Record
from vmse._uncertainty import Distribution, Sets, SymmetricErrors
from vmse._uncertainty._errors import Errors
from vmse._uncertainty._line import Line
from vmse._uncertainty._reach import Reach
from vmse._uncertainty._support import Support
from vmse._uncertainty._trend import Trend

UNCERTAINTIES = [Distribution, SymmetricErrors, Sets]
RECORDS = {
    "distribution": Record(
        Distribution,
        {
            "errors": Many(Errors),
            "shapes": Many(Networks),
            "reach": Reach,
            "n_rows": int,
            "growth": float,
        },
    ),
    "errors": Record(
        Errors,
        {
            "unit": float,
            "support": Support,
            "trend": Trend,
            "line": Line,
            "edges": FLOATS,
            "prior": FLOATS,
            "ranking": FLOATS,
            "correction": Line,
        },
    ),
    "support": Record(Support, {"is_whole": bool, "mass": float, "floor": float, "ceiling": float}),
    "trend": Record(Trend, {"n_roots": int, "knots": FLOATS, "shifts": FLOATS, "sizes": FLOATS}),
    "line": Record(Line, {"levels": FLOATS, "values": FLOATS}),
    "reach": Record(Reach, {"places": Array(np.int64), "slopes": FLOATS, "boxes": FLOATS}),
    "symmetric errors": Record(
        SymmetricErrors,
        {"lines": Many(Line), "n_rows": int, "networks": [Networks, NONE], "slope": FLOATS},
    ),
    "sets": Record(
        Sets, {"misses": FLOATS, "overall": FLOATS, "by_class": [FLOATS, NONE], "n_rows": int}
    ),
}


def _steps_from_1(scores: Node) -> tuple[Floats, Floats, int]:
    """Levels and values, both (knots, outputs), and the number of rows.

    Every row had a score, which held from the rank before it. Two knots make each such step.
    """
    ordered, ranks = (scores.fields[key].repeat(2, axis=0) for key in ("ordered", "ranks"))
    if ordered.ndim != 2 or ordered.shape != ranks.shape:
        raise ValueError("its conformal scores are inconsistent.")
    n_rows = round(ranks[-1, 0])
    return (ranks[:-1] + 1e-6) / (n_rows + 1), ordered[1:], n_rows


def errors_from_1(scores: Node, noise: Node | None) -> Node:
    levels, values, n_rows = _steps_from_1(scores)
    lines = tuple(
        node("line", levels=own.copy(), values=sizes.copy())
        for own, sizes in zip(levels.T, values.T, strict=True)
    )
    fields = {"networks": None, "slope": np.zeros(len(lines))} if noise is None else noise.fields
    return node("symmetric errors", lines=lines, n_rows=n_rows, **fields)


def sets_from_1(scores: Node) -> Node:
    """A score was the true class's probability, negated."""
    levels, values, n_rows = _steps_from_1(scores)
    (misses,), (overall,) = 1 - levels[::-1].T, -values[::-1].T
    return node("sets", misses=misses, overall=overall, by_class=None, n_rows=n_rows)
