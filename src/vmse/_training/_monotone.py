"""Networks that cannot but rise, or fall, with some columns.

Each hidden unit rises with those columns, falls with them, or ignores them, and the signs of its
weights keep it so. Rising and falling units together give both convex and concave shapes. Signs
cannot do that for hats, so a constrained column trains on ramps, which then fold into its hats.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Architecture, Floats, Networks, Singles, aligned_zeros
from vmse._table._layout import RowLayout
from vmse._training._problem import Problem

LEVELS, MOST_RAMPS = (3, 7), 256  # Each ramp costs as much as a column.
RAMP_VARIANCE = 25.0  # About six times that of a column's ramps together.
UNIT_SIGNS = (1, -1, 1, -1, 0)
NO_HAT = -0.5  # Every hat is 0 at this rank.


class Ramps(NamedTuple):
    """One rank's stand-ins: itself, and a centred ramp across each of 2**n_levels cells."""

    place: int
    n_levels: int

    def at(self, ranks: np.ndarray) -> Floats:
        n_cells = 2**self.n_levels
        starts = np.arange(n_cells if self.n_levels else 0)
        rises = ((ranks[:, None] + 0.5) * n_cells - starts).clip(0, 1)
        ramps = (rises - 1 + (starts + 0.5) / n_cells) * (RAMP_VARIANCE / n_cells) ** 0.5
        return np.column_stack([2 * ranks, ramps])

    @property
    def knots(self) -> Floats:
        return np.linspace(-0.5, 0.5, 2**self.n_levels + 1)


@dataclass(frozen=True, eq=False)
class Ramped:
    layout: RowLayout
    ramps: tuple[Ramps, ...]  # Their inputs follow the encoded row's dense ones.
    signs: NDArray[np.intp]  # For each dense input; 0 if it is free.
    silenced: NDArray[np.intp]  # Places, such as a date's hour, that follow no direction.
    unordered: NDArray[np.bool_]  # For each categorical column, whether its levels must stay at 0.
    output_signs: tuple[int, ...]

    def inputs(self, encoded: Singles) -> Singles:
        n_dense = encoded.shape[1] - len(self.layout.category_rows)
        added = [ramps.at(encoded[:, ramps.place]) for ramps in self.ramps]
        inputs = np.hstack([encoded[:, :n_dense], *added, encoded[:, n_dense:]], dtype=np.float32)
        inputs[:, self.silenced] = NO_HAT
        return inputs

    def bounds(self, architecture: Architecture) -> Singles:
        bounds = np.array([[-np.inf], [np.inf]], np.float32).repeat(architecture.n_stored, axis=1)
        first = np.zeros(architecture.n_input_rows)
        first[: len(self.signs)] = self.signs
        hidden = [np.resize(UNIT_SIGNS, n) for n in architecture.hidden_layer_sizes]
        signs = [first, *hidden, np.resize(self.output_signs, architecture.n_outputs)]
        for (low, high), (below, above) in zip(
            architecture.coefs(bounds), pairwise(signs), strict=True
        ):
            wanted, is_bound = np.outer(below, above), (below != 0)[:, None]
            low[is_bound & (wanted >= 0)] = high[is_bound & (wanted <= 0)] = 0
        is_silent = np.append(
            np.isin(architecture.row_places, self.silenced),
            self.unordered.repeat(self.layout.category_rows),
        )
        architecture.coefs(bounds)[0][:, np.flatnonzero(is_silent)] = 0
        return bounds

    def fold(self, networks: Networks, architecture: Architecture) -> Networks:
        (first, *coefs), n_dense = networks.coefs, architecture.n_dense
        folded = Networks(architecture, aligned_zeros(len(networks), architecture.n_stored))
        kept = np.delete(first, slice(n_dense, self.layout.n_dense), axis=1)
        views = [*folded.coefs, *folded.intercepts]
        for view, values in zip(views, [kept, *coefs, *networks.intercepts], strict=True):
            view[:] = values
        places, start = architecture.row_places, n_dense
        for ramps in self.ramps:
            inputs = ramps.at(ramps.knots)
            line = inputs @ first[:, start : start + inputs.shape[1]]  # (members, knots, units)
            start += inputs.shape[1]
            rows = [line[:, -1:] - line[:, :1]]
            for level in range(ramps.n_levels):
                own = line[:, :: 2 ** (ramps.n_levels - level - 1)]
                rows.append(own[:, 1::2] - (own[:, :-1:2] + own[:, 2::2]) / 2)
            filled = np.flatnonzero(places == ramps.place)[: len(ramps.knots) - 1]
            folded.coefs[0][:, filled] = np.hstack(rows)
            folded.intercepts[0][:] += (line[:, 0] + line[:, -1]) / 2
        return folded


class Ramping(NamedTuple):
    hat_levels: int

    def fit(self, problem: Problem) -> Ramped:
        layout, n_ranks = problem.layout, len(problem.layout.hat_levels)
        signs, is_silent = np.zeros(layout.n_dense, np.intp), np.zeros(layout.n_dense, bool)
        is_flag = layout.noise_scales == 0
        for column, sign in problem.directions.items():
            is_own = (layout.sources[: layout.n_dense] == column) & ~is_flag
            is_main = layout.numbers == layout.numbers[is_own].min(initial=np.iinfo(np.intp).max)
            signs[is_own & is_main], is_silent[is_own & ~is_main] = sign, True
        ranks = np.flatnonzero(signs[:n_ranks])
        is_silent[ranks] = True
        most = np.clip(int(np.log2(MOST_RAMPS / max(len(ranks), 1))), *LEVELS)
        levels = layout.hat_levels.clip(0, min(self.hat_levels, most))
        ramps = tuple(Ramps(place, int(levels[place])) for place in ranks.tolist())
        origins = ranks.repeat([own.at(own.knots).shape[1] for own in ramps])
        sources = np.insert(layout.sources, layout.n_dense, layout.sources[origins])
        return Ramped(
            replace(layout.with_dense(len(origins)), sources=sources),
            ramps,
            np.append(signs, signs[origins]),
            np.flatnonzero(is_silent),
            np.isin(layout.sources[layout.n_dense :], list(problem.directions)),
            problem.output_signs or problem.loss.rising_outputs,
        )
