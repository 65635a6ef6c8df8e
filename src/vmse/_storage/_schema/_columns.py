"""How a model reads a table's columns."""

from typing import Any

from vmse._storage._nodes import Node, node
from vmse._storage._schema._record import NONE, Many, Record
from vmse._table._encoder import CategoricalColumn, Encoder
from vmse._table._scales import Scales

RECORDS = {
    "encoder": Record(
        Encoder,
        {
            "names": [Many(object), NONE],
            "numeric": Many(int),
            "scales": Scales,
            "categorical": Many(CategoricalColumn),
        },
    ),
    "categorical column": Record(CategoricalColumn, {"column": int, "levels": Many(object)}),
}


def _encoder_from_1(old: dict[str, Any]) -> Node:
    """The estimator's upgrade then fills in `names`."""
    numeric = old["numeric"].fields
    return node(
        "encoder",
        names=None,
        numeric=numeric["columns"],
        scales=numeric["scales"],
        categorical=old["categorical"],
    )


FROM_1 = {
    "Encoder": _encoder_from_1,
    "CategoricalColumn": lambda old: node("categorical column", **old),
}
