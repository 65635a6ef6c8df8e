"""Takes folded networks back to the basis that they train in."""

from dataclasses import replace
from typing import Any

import numpy as np

from vmse._networks import Networks
from vmse._training._basis import BasisKind
from vmse._training._monotone import RAMP_VARIANCE, Ramped, Ramping
from vmse._training._network_recipe import NetworkSettings
from vmse._training._whitening import Whitened, Whitening
from vmse._updating._lesson import Lesson
from vmse._updating._moving import line_at, rank_rows


def choose_basis(lesson: Lesson, recipe: NetworkSettings, networks: Networks) -> BasisKind | None:
    problem, kind = lesson.problem, recipe.basis
    if problem.directions:
        return Ramping(len(networks.architecture.hat_columns))
    if not (isinstance(kind, Whitening) and lesson.is_judged and Whitening.suits(problem)):
        return None
    # Whitened ranks take the scores' places, so they suit only networks that ignore the scores.
    is_free = kind.of_scores or not networks.coefs[0][:, problem.layout.ranked_scores].any()
    return kind if is_free else None


def unfold(basis: Any, networks: Networks) -> Networks:
    """The inverse of the basis's `fold`."""
    return (_unramp if isinstance(basis, Ramped) else _whiten)(basis, networks)


def _whiten(basis: Whitened, networks: Networks) -> Networks:
    own = Networks(networks.architecture, networks.weights.copy())
    first = own.coefs[0]
    moved = np.linalg.pinv(basis.matrix, 1e-3) @ first[:, basis.written]
    own.intercepts[0][:] += np.einsum("r,mrh->mh", basis.centre, first[:, basis.written])
    first[:, basis.written] = moved
    return own


def _unramp(basis: Ramped, networks: Networks) -> Networks:
    """Within the bounds, whatever rounding or a change of scale has done to the signs."""
    old = networks.architecture
    (first, *coefs), (bias, *intercepts) = networks.coefs, networks.intercepts
    added, bias = [], bias.copy()
    for ramps in basis.ramps:
        line = line_at(first[:, rank_rows(old, ramps.place)], ramps.knots)
        rises = np.diff(line, axis=1)
        own = rises / 2
        if ramps.n_levels:
            own = np.hstack([0 * rises[:, :1], rises * (rises.shape[1] / RAMP_VARIANCE) ** 0.5])
        bias += line[:, 0] - ramps.at(ramps.knots[:1])[0] @ own
        added.append(own)
    first = np.hstack([first[:, : old.n_dense], *added, first[:, old.n_dense :]])
    architecture = replace(old, n_dense=basis.layout.n_dense)
    ramped = Networks.from_layers(architecture, [first, *coefs], [bias, *intercepts])
    return Networks(architecture, ramped.weights.clip(*basis.bounds(architecture)))
