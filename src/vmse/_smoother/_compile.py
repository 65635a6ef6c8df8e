"""Training networks to a smoother's curve, and checking that they reached it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors

from vmse._networks import Architecture, Examples, Networks
from vmse._parallel import Workers
from vmse._sgd import Members, Rule, Schedule, Seed, draw_seeds, fan_in_limits
from vmse._smoother._compiled import InputMap, compress, network_values
from vmse._smoother._curve import Curve
from vmse._smoother._units import measure_spread

_N_MEMBERS = 4
# The rule learns a mode at a rate of about lam, or 1 / lam, so it stalls far from 1.
_RULE_LAMS = (0.01, 100.0)
_NOISE_REACH = 4.0
_NO_KNEE = 1e150
_LEAST_EPOCH = 2**14
_N_CHECKED = 2**13
_N_NEIGHBOURS = 20
_SCATTER = 0.6
_GOOD_SHARE_OF_TOLERANCE = 0.75


class Plan(NamedTuple):
    hidden_layer_sizes: tuple[int, ...]
    hat_levels: int  # Level l resolves 2**-l of the range.
    steps: int
    rate: float


# From cheapest to dearest.
_ONE_COLUMN_PLANS = (
    Plan((16,), 8, 2**21, 0.02),
    Plan((16,), 11, 2**21, 0.05),
    Plan((16,), 15, 2**22, 0.05),
)
_FEW_COLUMN_PLANS = (Plan((64, 32), 0, 2**20, 0.02), Plan((128, 64), 6, 2**22, 0.02))
_MANY_COLUMN_PLANS = (Plan((64, 32), 0, 2**20, 0.02), Plan((128, 64), 0, 2**22, 0.02))


class Lesson(NamedTuple):
    """What networks learn from."""

    source: str
    points: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None
    noise: float
    lam: float


class Attempt(NamedTuple):
    error: float
    networks: Networks
    inputs: InputMap
    source: str


def compile_curve(
    curve: Curve,
    bounds: tuple[float, float],
    tolerance: float,
    random_state: Seed,
    n_jobs: int | None,
) -> Attempt:
    """Return the first attempt that is well within `tolerance`, or else the best one."""
    seeds = draw_seeds(random_state, _N_MEMBERS + 1)
    rng = np.random.default_rng(seeds[-1])
    checked = np.concatenate(
        [_draw_points(curve, rng, _N_CHECKED), _draw_near(curve, rng, _N_CHECKED)]
    )
    wanted = curve.evaluate(checked)[0].clip(*bounds)
    attempts = []
    for lesson, plan in _curriculum(curve, bounds, rng):
        inputs = _map_inputs(lesson, plan)
        networks = _train(lesson, plan, inputs, seeds[:-1], n_jobs)
        misses = network_values(networks, inputs(checked)).clip(*bounds) - wanted
        error = np.sqrt(np.mean(misses.reshape(2, -1) ** 2, axis=1).max())
        attempts.append(
            Attempt(float(np.nan_to_num(error, nan=np.inf)), networks, inputs, lesson.source)
        )
        if error <= _GOOD_SHARE_OF_TOLERANCE * tolerance:
            break
    best = min(attempts, key=lambda attempt: attempt.error)
    if best.error > tolerance:
        raise ValueError(
            f"The networks came within {best.error:.3g} standard deviations of y of the smoother, "
            f"which misses tolerance={tolerance:g}: the curve has too much detail for them. "
            "Raise tolerance, or fit with a smaller df."
        )
    return best


def _curriculum(
    curve: Curve, bounds: tuple[float, float], rng: np.random.Generator
) -> Iterator[tuple[Lesson, Plan]]:
    """The paper's rule on the data first; then the closed form, the target that it implies."""
    by_columns = {1: _ONE_COLUMN_PLANS, 2: _FEW_COLUMN_PLANS, 3: _FEW_COLUMN_PLANS}
    plans = by_columns.get(curve.points.shape[1], _MANY_COLUMN_PLANS)
    if _RULE_LAMS[0] <= curve.lam <= _RULE_LAMS[1]:
        yield Lesson("data", curve.points, curve.means, curve.weights, 1.0, curve.lam), plans[0]
    for plan in plans:
        count = plan.steps // 32
        parts = [_draw_points(curve, rng, count // 4), _draw_near(curve, rng, count)]
        if curve.points.shape[1] == 1:
            parts.append(np.linspace(curve.points[0], curve.points[-1], count // 16))
        points = np.concatenate(parts)
        yield Lesson("curve", points, curve.evaluate(points)[0].clip(*bounds), None, 0.0, 1.0), plan


def _draw_rows(curve: Curve, rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.choice(len(curve.weights), count, p=curve.weights / curve.weights.sum())


def _draw_points(curve: Curve, rng: np.random.Generator, count: int) -> np.ndarray:
    return curve.points[_draw_rows(curve, rng, count)]


def _draw_near(curve: Curve, rng: np.random.Generator, count: int) -> np.ndarray:
    """Draw points where new rows could fall, by moving rows relative to their neighbours."""
    n_points, n_columns = curve.points.shape
    if n_columns == 1:
        rows = _draw_rows(curve, rng, count)
        points = curve.points[rows]
        others = curve.points[(rows + rng.choice([-1, 1], count)).clip(0, n_points - 1)]
        return points + (others - points) * rng.uniform(0, 0.5, points.shape)
    rows, draws = np.unique(_draw_rows(curve, rng, _N_CHECKED), return_counts=True)
    anchors = curve.points[rows]
    search = NearestNeighbors(n_neighbors=min(_N_NEIGHBOURS, len(anchors))).fit(anchors)
    neighbours = search.kneighbors(anchors, return_distance=False)
    picks = rng.choice(len(anchors), count, p=draws / _N_CHECKED)
    one = anchors[picks]
    other = anchors[neighbours[picks, rng.integers(neighbours.shape[1], size=count)]]
    # Midpoints alone would lie nearer the centre than new rows do, and on few lines.
    return (one + other) / 2 + _SCATTER * (one - other) * rng.standard_normal(one.shape)


def _map_inputs(lesson: Lesson, plan: Plan) -> InputMap:
    margin = _NOISE_REACH * lesson.noise
    low, high = lesson.points.min(axis=0) - margin, lesson.points.max(axis=0) + margin
    spread = measure_spread(lesson.points) + lesson.noise
    spread[spread == 0] = 1
    # The kernel adds its noise to the inputs, so with noise their map must stay linear.
    knee = np.full_like(spread, _NO_KNEE) if lesson.noise else 3 * spread
    if not plan.hat_levels:
        return InputMap(low, high, np.zeros_like(spread), spread, knee)
    start, stop = compress(low, knee), compress(high, knee)
    return InputMap(low, high, (start + stop) / 2, np.maximum(stop - start, spread), knee)


def _train(
    lesson: Lesson, plan: Plan, inputs: InputMap, seeds: np.ndarray, n_jobs: int | None
) -> Networks:
    n_points, n_columns = lesson.points.shape
    copies = -(-_LEAST_EPOCH // n_points)
    table = np.tile(np.column_stack([inputs(lesson.points), lesson.targets]), (copies, 1))
    weights = None if lesson.weights is None else np.tile(lesson.weights, copies)
    hats = (n_columns,) * plan.hat_levels
    architecture = Architecture(n_columns, plan.hidden_layer_sizes, 1, "tanh", "identity", hats)
    rule = Rule(
        lam=lesson.lam,
        sigma=(lesson.noise / inputs.scale).astype(np.float32) if lesson.noise else None,
        noise_sources=np.arange(n_columns, dtype=np.int32),
        damping=2.0,
    )
    counts = np.ones((len(seeds), len(table)), np.uint8)
    limits = fan_in_limits(architecture, gain=1.5)
    architecture.coefs(limits)[0][n_columns:] = (
        0  # Hats that training never touches must add nothing.
    )
    members = Members.start(architecture, seeds, counts, limits)
    n_epochs = max(plan.steps // len(table), 4)
    rates = plan.rate * np.linspace(1, 0, n_epochs, endpoint=False) ** 2
    rounds = zip(np.split(rates, [n_epochs * 2 // 3]), (False, True), strict=True)
    with Workers(n_jobs, Examples.of(table[:, :-1], table[:, -1:], weights)) as workers:
        schedule = Schedule(members, rule, rounds, workers.count)
        workers.train([schedule])
    return Networks(architecture, schedule.trained.averaged)
