"""The standard effort with one setting fixed, or one part taken out."""

from dataclasses import replace
from unittest.mock import patch

from rivals import make_vmse

from vmse._training._efforts import EFFORTS

SETTINGS = {
    "vmse standard": {},
    "nu=0": {"nu": 0},
    "nu=0.75": {"nu": 0.75},
    "sigma=0.1, lam=1": {"sigma": 0.1, "lam": 1},
    "sigma=0.1, lam=0.3": {"sigma": 0.1, "lam": 0.3},
    "bootstrap=True": {"bootstrap": True},
}
# No public parameter reaches these parts.
REMOVALS = {
    "no smoothers": lambda effort: effort._replace(smoothers=[], gaussian=None),
    "no additive members": lambda effort: effort._replace(
        networks=[recipe for recipe in effort.networks if recipe.hidden_layer_sizes]
    ),
    "no whitening": lambda effort: effort._replace(
        networks=[replace(recipe, basis=None) for recipe in effort.networks],
        smoothers=[replace(recipe, whitening=0) for recipe in effort.smoothers],
    ),
    "no category dropout": lambda effort: effort._replace(
        networks=[replace(recipe, category_dropout=0) for recipe in effort.networks]
    ),
}
ABLATIONS = [*SETTINGS, *REMOVALS]


def fit_ablated(name, has_classes, X, y, seed):
    edits = {"standard": REMOVALS[name](EFFORTS["standard"])} if name in REMOVALS else {}
    with patch.dict(EFFORTS, edits):
        return make_vmse(has_classes, X, seed, **SETTINGS.get(name, {})).fit(X, y)
