"""The recipes that each effort trains, and how they are sized for a table."""

from bisect import bisect
from collections.abc import Mapping
from dataclasses import replace
from math import log2
from typing import Any, NamedTuple

from vmse._training._folds import LEAST_FOLDS, N_TWINS
from vmse._training._network_learner import NetworkRecipe
from vmse._training._problem import Problem
from vmse._training._smoother_learner import SmootherRecipe
from vmse._training._sparse_efforts import SPARSE_RECIPES
from vmse._training._whitening import Whitening

BASE_WIDTH = 32
EVIDENCE_TO_DOUBLE = (8000, 20_000, 48_000)  # The first layer doubles in width at each.
OUTPUTS_TO_DOUBLE = (4, 8)  # So does an effort's limit on that width.
MAX_HAT_ROWS = 16_384  # Beyond this the first layer leaves the L2 cache.
USUAL_CELLS = 64
FINE_HAT_ROWS = 2560  # More cells than usual are for long, narrow tables.
LEAST_EPOCH_SHARE = 0.3  # Below this share of their epochs, fewer recipes do better than many.
MOST_PAIRS = 16
LEAST_RECIPES = 5
SMOOTHED_OUTPUTS = 32
STRETCH_TO_WIDEN, STRETCH_TO_ADD = 2, 6

# Without hats, it scouts for the others: where detail is, and which columns matter.
SMOOTH = NetworkRecipe(
    "smooth", hat_levels=0, max_epochs=96, patience=2, screens=True, rare_boost=0.2,
    category_dropout=0.12,
)  # fmt: skip
ADDITIVE = NetworkRecipe("additive", (), hat_levels=5, learning_rate=0.004, max_epochs=64)
DEEP = NetworkRecipe("deep", (32, 32, 32), rare_boost=0.25, category_dropout=0.08)
WHITENED = replace(DEEP, name="whitened", basis=Whitening())
SELECTIVE = replace(DEEP, name="selective", hat_levels=9, detail_gains=(0.3, 2), inheritance=1.0)
SLOW = NetworkRecipe(
    "slow", (32, 16), "relu", max_epochs=64, learning_rate=0.008, hat_levels=8, hat_gain=1.5,
    hat_decay=0.2, detail_gains=(0.3, 2), shrinkage=0.02, rare_boost=0.25, category_dropout=0.08,
    basis=Whitening(of_scores=True),
)  # fmt: skip
SHALLOW = NetworkRecipe(
    "shallow", (64,), "relu", max_epochs=64, learning_rate=0.02, hat_levels=3, shrinkage=0, focus=0,
    rare_boost=0.25, category_dropout=0.15,
)  # fmt: skip
FREE = replace(
    SELECTIVE, name="free", hidden_layer_sizes=(32, 16), learning_rate=0.03, max_epochs=96,
    patience=2, detail_gains=(0.2, 1.5), inheritance=0.5, shrinkage=0.001, focus=0.7,
    category_dropout=0.1, basis=Whitening(of_scores=True),
)  # fmt: skip
SHARP = replace(
    ADDITIVE, name="sharp", hat_levels=9, hat_gain=1.4, hat_decay=0.15, learning_rate=0.003,
    detail_gains=(0.2, 2.5), shrinkage=0.004, inheritance=0.7,
)  # fmt: skip
FINE = NetworkRecipe(
    "fine", activation="relu", hat_levels=9, hat_gain=1.0, hat_decay=0.2, focus=0.7, screens=True,
    max_epochs=48, rare_boost=0.3, category_dropout=0.15,
)  # fmt: skip
QUICK = NetworkRecipe(
    "quick", (32, 16), n_estimators=4, max_epochs=24, patience=2, hat_gain=1.3,
    hat_decay=0.4, focus=0.7, screens=True, rare_boost=0.2, category_dropout=0.08,
)  # fmt: skip
# Learns something about the blend's errors.
HELPER = replace(
    QUICK, name="helper", hidden_layer_sizes=(16,), activation="relu", max_epochs=12,
    learning_rate=0.01, hat_levels=2, rare_boost=0, shrinkage=0, focus=0, category_dropout=0,
)  # fmt: skip
EUCLIDEAN = SmootherRecipe("euclidean", "euclidean", whitening=0.4)
RANKED = SmootherRecipe("ranked", "euclidean", 4096, power=0.4, score_share=0.0)
FOCUSED = SmootherRecipe("focused", "euclidean", 4096, power=1.0, boldness=0)
SKETCH = replace(EUCLIDEAN, name="sketch", n_features=1024, leaf_rows=128, most_leaves=32)
GAUSSIAN = SmootherRecipe("gaussian", "gaussian", 4096, 2000, most_leaves=64, boldness=0)


class Effort(NamedTuple):
    networks: list[NetworkRecipe]  # The last are dropped first.
    smoothers: list[SmootherRecipe]
    gaussian: SmootherRecipe | None  # For tables with little noise.
    budget: float  # Multiply-adds for 5,000 rows of 10 columns, if nothing stops early.
    widest: int
    few_rows: int  # Smaller tables get twice the members, and more patience.
    many_rows: int  # Larger tables get half the members.


STANDARD = [SMOOTH, WHITENED, ADDITIVE, SELECTIVE, SLOW, SHARP, FREE, SHALLOW]
THOROUGH = [
    replace(recipe, n_estimators=18, max_epochs=recipe.max_epochs * 3 // 2)
    for recipe in (
        *STANDARD,
        replace(
            WHITENED, name="wide", hidden_layer_sizes=(64, 64, 32), learning_rate=0.025,
            hat_levels=9, hat_gain=1.0, hat_decay=0.15, detail_gains=(0.5, 3), shrinkage=0.002,
            focus=0.7, unit_dropout=0.08,
        ),
        replace(WHITENED, name="blurred", shrinkage=0.001, focus=0.7, sigma=0.25),
        replace(
            WHITENED, name="broad", hidden_layer_sizes=(128, 32), max_epochs=96, learning_rate=0.02,
            hat_levels=5, hat_gain=0.8, shrinkage=0.001, focus=0.5, rare_boost=0.35,
            category_dropout=0.2, unit_dropout=0.12, basis=Whitening(of_scores=True),
        ),
        replace(ADDITIVE, name="coarse", hat_levels=2, shrinkage=0.03, focus=1.5),
        FINE,
        NetworkRecipe(
            "narrow", (16, 16), learning_rate=0.015, hat_levels=7, hat_gain=1.4, hat_decay=0.5,
            detail_gains=(0.15, 2), shrinkage=0.005, focus=1.5, screens=True, category_dropout=0.1,
            basis=Whitening(of_scores=True),
        ),
    )
]  # fmt: skip
THOROUGH_SMOOTHERS = [
    replace(EUCLIDEAN, n_features=16_384, leaf_rows=1500, most_leaves=64),
    replace(EUCLIDEAN, name="correlated", n_features=16_384, leaf_rows=1000, whitening=0.0),
    replace(RANKED, n_features=16_384),
    replace(FOCUSED, n_features=8192, leaf_rows=1000),
    SmootherRecipe("sparse", "sparse", leaf_rows=1000, score_share=0.0),
]
EFFORTS = {
    "fast": Effort([QUICK], [SKETCH], None, 1.1e9, 32, 0, 10**12),
    "standard": Effort(STANDARD, [EUCLIDEAN, RANKED, FOCUSED], GAUSSIAN, 8e10, 64, 500, 110_000),
    "thorough": Effort(THOROUGH, THOROUGH_SMOOTHERS, GAUSSIAN, 6.5e11, 128, 0, 110_000),
}


def plan(
    effort_name: str, problem: Problem, given: Mapping[str, Any], stretch: float = 1.0
) -> Effort:
    """An effort's recipes: wider for more data, and shortened to fit its budget of work.

    `stretch` multiplies that budget. The settings that the user has `given` then replace those of
    every recipe of networks.
    """
    effort, n_rows = EFFORTS[effort_name], problem.training.n_rows
    if problem.layout.n_sparse:
        recipes = SPARSE_RECIPES[effort_name]
        effort = effort._replace(networks=recipes, smoothers=[], gaussian=None, widest=BASE_WIDTH)
    if stretch > 1:
        effort = _stretched(effort, stretch)
    n_columns = len(set(problem.layout.sources.tolist()))
    recipes = [_sized(recipe, effort, problem) for recipe in effort.networks]
    # Work grows more slowly than the table, since a large one needs fewer epochs.
    budget = effort.budget * max(n_rows / 5000, 1) ** 0.55 * max(n_columns / 10, 1) ** 0.6
    # More outputs need more work. A lone recipe has no epochs to spare for them.
    n_pairs = max(problem.loss.n_outputs / 2, 1)
    budget *= min(n_pairs, MOST_PAIRS) if len(recipes) == 1 else n_pairs**0.3
    works = [recipe.work(problem) for recipe in recipes]
    while len(works) > LEAST_RECIPES and budget < LEAST_EPOCH_SHARE * sum(works):
        works.pop()
    share = min(budget / sum(works), 1)
    networks = [
        replace(recipe, max_epochs=max(2, round(share * recipe.max_epochs)))
        for recipe in recipes[: len(works)]
    ]
    networks = [recipe.with_settings(given, by_user=True) for recipe in networks]
    # Whoever sets up a lone recipe wants that bag, and a smoother would ignore their settings.
    is_bespoke = len(effort.networks) == 1 and given not in ({}, {"bootstrap": False})
    if is_bespoke or problem.loss.n_outputs > SMOOTHED_OUTPUTS:
        return effort._replace(networks=networks, smoothers=[], gaussian=None)
    return effort._replace(networks=networks)


def _stretched(effort: Effort, factor: float) -> Effort:
    """Spends spare time on epochs, then on width, then on members and a finer smoother."""
    recipes = [replace(own, max_epochs=3 * own.max_epochs) for own in effort.networks]
    widest, smoothers = effort.widest << (factor >= STRETCH_TO_WIDEN), effort.smoothers
    if factor >= STRETCH_TO_ADD:
        recipes = [replace(own, n_estimators=SMOOTH.n_estimators) for own in recipes]
        smoothers = [replace(own, n_features=4096, leaf_rows=250) for own in smoothers]
    return effort._replace(
        networks=recipes, smoothers=smoothers, budget=factor * effort.budget, widest=widest
    )


def _sized(recipe: NetworkRecipe, effort: Effort, problem: Problem) -> NetworkRecipe:
    n_rows = problem.training.n_rows
    # A row with more classes or outputs has more to teach.
    evidence = n_rows * (1 + log2(max(problem.loss.n_outputs / 2, 1)))
    width = BASE_WIDTH << bisect(EVIDENCE_TO_DOUBLE, evidence)
    width = min(width, effort.widest << bisect(OUTPUTS_TO_DOUBLE, problem.loss.n_outputs))
    first, *others = recipe.hidden_layer_sizes or (0,)
    if recipe.hat_levels == 0:
        width = max(width // 2, BASE_WIDTH)
    least = min(16 * -(-problem.loss.n_outputs // 8), 64)
    sizes = (
        min(first * width // BASE_WIDTH, 256),
        *(n * min(max(width, 64), 128) // 64 for n in others),
    )
    is_small, is_large = n_rows < effort.few_rows, n_rows > effort.many_rows
    n_ranks = max(len(problem.layout.hat_levels), 1)
    most_cells = min(n_rows / 8, USUAL_CELLS, MAX_HAT_ROWS / n_ranks)
    most_cells = max(most_cells, min(n_rows / 32, FINE_HAT_ROWS / n_ranks))
    # Without hidden units to share, a class's weights learn from its own few rows alone.
    haste = 1 if first else max(problem.loss.n_outputs / problem.loss.n_targets / 2, 1) ** 0.5
    return replace(
        recipe,
        basis=recipe.basis if Whitening.suits(problem) else None,
        learning_rate=haste * recipe.learning_rate,
        hidden_layer_sizes=tuple(max(size, least) for size in sizes if size),
        hat_levels=min(recipe.hat_levels, int(log2(max(most_cells, 1)))),
        # On more rows the loss is less noisy, so a rise means more.
        patience=max(2, recipe.patience + 2 * is_small - (n_rows > 12_000)),
        n_estimators=_count_members(recipe.n_estimators, is_small, is_large),
    )


def _count_members(usual: int, is_small: bool, is_large: bool) -> int:
    n_twins = N_TWINS * (usual > LEAST_FOLDS)
    return max((usual - n_twins) << is_small >> is_large, LEAST_FOLDS) + n_twins
