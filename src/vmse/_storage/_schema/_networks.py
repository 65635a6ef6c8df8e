"""Networks, and the papers' bag."""

from dataclasses import replace
from typing import Any

import numpy as np

from vmse._bag import Bag
from vmse._networks import Architecture, Networks, Singles
from vmse._storage._nodes import Node, node
from vmse._storage._schema._record import FLOATS, NONE, SINGLES, Array, Many, Record


def _split_networks(networks: Networks) -> dict[str, Any]:
    architecture = networks.architecture
    return {
        "activation": architecture.activation,
        "link": architecture.output,
        "n_dense": architecture.n_dense,
        "hat_columns": architecture.hat_columns,
        "n_categorical": architecture.n_categorical,
        "n_category_rows": architecture.n_category_rows,
        "n_sparse": architecture.n_sparse,
        "coefs": tuple(map(np.ascontiguousarray, networks.coefs)),
        "intercepts": tuple(map(np.ascontiguousarray, networks.intercepts)),
    }


def _build_networks(
    link: str, coefs: tuple[Singles, ...], intercepts: tuple[Singles, ...], **inputs: Any
) -> Networks:
    *hidden, n_outputs = (coef.shape[2] for coef in coefs)
    architecture = Architecture(
        hidden_layer_sizes=tuple(hidden), n_outputs=n_outputs, output=link, **inputs
    )
    if coefs[0].shape[1] != architecture.n_input_rows or not len(coefs[0]):
        raise ValueError("The weights do not fit their architecture.")
    return Networks.from_layers(architecture, coefs, intercepts)


def _build_bag(networks: Networks, **fields: Any) -> Bag:
    in_teams = replace(networks.architecture, in_teams=True)
    return Bag(replace(networks, architecture=in_teams), **fields)


RECORDS = {
    "networks": Record(
        Networks,
        {
            "activation": str,
            "link": str,
            "n_dense": int,
            "hat_columns": Many(int),
            "n_categorical": int,
            "n_category_rows": int,
            "n_sparse": int,
            "coefs": Many(SINGLES),
            "intercepts": Many(SINGLES),
        },
        split=_split_networks,
        build=_build_networks,
    ),
    "bag": Record(
        Bag,
        {
            "networks": Networks,
            "in_bag_counts": Array(np.uint8),
            "oob_prediction": FLOATS,
            "mse": FLOATS,
            "vse": FLOATS,
            "n_jobs": [int, NONE],
        },
        build=_build_bag,
    ),
}


def _networks_from_1(old: dict[str, Any]) -> Node:
    """A member was one row: each matrix and then its bias, with an upper output layer turned."""
    shape, rest = old["0"].fields, old["1"]
    hidden = shape["hidden_layer_sizes"]
    hat_rows = sum(n << level for level, n in enumerate(shape["hat_columns"]))
    n_inputs = shape["n_dense"] + hat_rows + shape["n_category_rows"]
    coefs: list[Singles] = []
    intercepts = []
    for n_units in (*hidden, shape["n_outputs"]):
        matrix, bias, rest = np.split(rest, [n_inputs * n_units, (n_inputs + 1) * n_units], axis=1)
        if hidden and len(coefs) == len(hidden):
            coefs.append(matrix.reshape(len(bias), n_units, n_inputs).swapaxes(1, 2))
        else:
            coefs.append(matrix.reshape(len(bias), n_inputs, n_units))
        intercepts.append(bias)
        n_inputs = n_units
    if rest.size:
        raise ValueError("The weights do not fit their architecture.")
    keys = ("activation", "n_dense", "hat_columns", "n_categorical", "n_category_rows")
    return node(
        "networks",
        link=shape["output"],
        n_sparse=0,
        coefs=tuple(coefs),
        intercepts=tuple(intercepts),
        **{key: shape[key] for key in keys},
    )


FROM_1 = {"Networks": _networks_from_1, "Bag": lambda old: node("bag", **old)}
