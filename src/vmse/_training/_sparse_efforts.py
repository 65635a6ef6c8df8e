"""The recipes for tables with sparse inputs.

Linear members read every input. Hidden layers read the commoner ones, since only those can show
an interaction. Smoothers, which need each row's distance from each other, have no part.
"""

from dataclasses import replace

from vmse._training._network_learner import NetworkRecipe
from vmse._training._sparse import SparseSettings

ALL_WEIGHTS = 2**22

# For tables in which every column tells a little, as a topic's words do.
DIFFUSE = NetworkRecipe(
    "diffuse", (), learning_rate=0.006, hat_levels=5, max_epochs=21, patience=2,
    category_dropout=0.15, sparse=SparseSettings(50, 0.45, 0.35, ALL_WEIGHTS),
)  # fmt: skip
# For those in which a few tell much.
POINTED = replace(
    DIFFUSE, name="pointed", learning_rate=0.009, max_epochs=15, category_dropout=0.0,
    sparse=SparseSettings(25, 0.25, 0.8, ALL_WEIGHTS),
)  # fmt: skip
# Rare inputs learn slowly, so that they are not memorised before interactions are found.
COMMON = NetworkRecipe(
    "common", (32, 16), hat_levels=0, max_epochs=48, patience=2, category_dropout=0.08,
    screens=True, sparse=SparseSettings(20, -0.25, 0.5),
)  # fmt: skip
BROAD = NetworkRecipe(
    "broad", (32, 32), n_estimators=8, max_epochs=32, patience=2, category_dropout=0.1,
    detail_gains=(0.3, 2), sparse=SparseSettings(30, 0.1, 0.4, 2**18),
)  # fmt: skip

_STANDARD = [COMMON, DIFFUSE, POINTED, BROAD]
SPARSE_RECIPES = {
    "fast": [
        replace(COMMON, n_estimators=4, max_epochs=24, hat_levels=6, hat_gain=0.8),
        replace(DIFFUSE, n_estimators=4, sparse=SparseSettings(50, 0.4, 0.5, ALL_WEIGHTS)),
    ],
    "standard": _STANDARD,
    "thorough": [
        replace(recipe, n_estimators=18, max_epochs=recipe.max_epochs * 3 // 2)
        for recipe in (
            *_STANDARD,
            replace(
                COMMON, name="slow", hidden_layer_sizes=(64, 32), learning_rate=0.015, patience=3,
                sparse=SparseSettings(60, -0.1, 0.2),
            ),
        )
    ],
}  # fmt: skip
