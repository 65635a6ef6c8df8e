"""Carries trained members over to other inputs, layers and outputs, with their answers kept."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Architecture, Floats, Networks, Singles, aligned_copy, aligned_zeros
from vmse._table._encoder import Encoder
from vmse._table._layout import RowLayout
from vmse._training._features import Smoother
from vmse._training._tail import Tail
from vmse._uncertainty._shape import with_prediction
from vmse._updating._columns import number_keys

LARGEST_GAIN = 4.0  # A slope that was learned on a narrow range is not carried further.


class Rescaling(NamedTuple):
    """A number's old inputs in terms of its new ones."""

    rank: int  # The new place, or -1.
    ranks: Floats  # (2, points): new ranks, and the old ones of the same values.
    score: int
    gain: float
    shift: float


@dataclass(frozen=True, eq=False)
class Move:
    old: RowLayout
    new: RowLayout
    origins: NDArray[np.intp]  # For each new input, its old place, or -1.
    rescalings: tuple[Rescaling, ...] = ()

    @classmethod
    def between(cls, old: Encoder, new: Encoder) -> Self:
        places = {key: place for place, key in enumerate(_input_keys(old))}
        origins = np.array([places.get(key, -1) if key else -1 for key in _input_keys(new)])
        rescalings, layout = [], new.layout
        ranks = {layout.numbers[place]: place for place in range(len(layout.hat_levels))}
        for place in layout.score_places[origins[layout.score_places] >= 0].tolist():
            was, now = old.layout.numbers[origins[place]], layout.numbers[place]
            before, after = old.scales.take([was]), new.scales.take([now])
            if (before.knots != after.knots).any() or (before.moments != after.moments).any():
                rescalings.append(_rescaling(before, after, ranks.get(now, -1), place))
        return cls(old.layout, layout, origins, tuple(rescalings))

    @classmethod
    def widening(cls, layout: RowLayout, is_read: NDArray[np.bool_]) -> Self:
        """From the inputs that are read to all."""
        return cls(layout.take(is_read), layout, np.where(is_read, np.cumsum(is_read) - 1, -1))

    def after_prediction(self) -> Self:
        """For networks whose first input is the rank of a prediction."""
        origins = np.append(0, self.origins + (self.origins >= 0))
        rescalings = (
            own._replace(rank=own.rank + (own.rank >= 0), score=own.score + 1)
            for own in self.rescalings
        )
        layouts = with_prediction(self.old), with_prediction(self.new)
        return type(self)(*layouts, origins, tuple(rescalings))

    @cached_property
    def level_origins(self) -> NDArray[np.intp]:
        """For each new row of categories, its old row or -1. A new level starts as a rare one."""
        old, parts = self.old.category_rows, [np.empty(0, np.intp)]
        columns = self.origins[self.new.n_dense :] - self.old.n_dense
        for column, size in zip(columns.tolist(), self.new.category_rows.tolist(), strict=True):
            rows = np.arange(size)
            parts.append(
                old[:column].sum() + rows * (rows < old[column]) if column >= 0 else 0 * rows - 1
            )
        return np.concatenate(parts)

    def _architecture(self, old: Architecture, hat_levels: int, n_sparse: int) -> Architecture:
        new = self.new
        return replace(
            old,
            n_dense=new.n_dense,
            hat_columns=new.hat_columns(max(len(old.hat_columns), hat_levels)),
            n_categorical=len(new.category_rows),
            n_category_rows=int(new.category_rows.sum()),
            n_sparse=max(old.n_sparse, n_sparse),
        )

    def networks(self, networks: Networks, hat_levels: int = 0, n_sparse: int = 0) -> Networks:
        """An input that is new has no effect."""
        old = networks.architecture
        new = self._architecture(old, hat_levels, n_sparse)
        (first, *coefs), (bias, *intercepts) = networks.coefs, networks.intercepts
        sources = np.full(new.n_input_rows, -1)
        for place in np.flatnonzero(self.origins[: new.n_dense] >= 0).tolist():
            rows, old_rows = rank_rows(new, place), rank_rows(old, self.origins[place])
            sources[rows[: len(old_rows)]] = old_rows[: len(rows)]
        start, old_start = (a.n_input_rows - a.n_sparse - a.n_category_rows for a in (new, old))
        levels = self.level_origins
        sources[start : start + len(levels)] = np.where(levels >= 0, old_start + levels, -1)
        sources[start + len(levels) :][: old.n_sparse] = (
            old_start + old.n_category_rows + np.arange(old.n_sparse)
        )
        moved, bias = first[:, sources] * (sources >= 0)[:, None], bias.copy()
        for own in self.rescalings:
            bias += own.shift * moved[:, own.score]
            moved[:, own.score] *= own.gain
            if own.rank >= 0 and self.origins[own.rank] >= 0:
                rows = rank_rows(new, own.rank)
                ranks = np.interp(np.linspace(-0.5, 0.5, len(rows) + 1), *own.ranks)
                line = line_at(first[:, rank_rows(old, self.origins[own.rank])], ranks)
                moved[:, rows] = _rows_of(line)
                bias += (line[:, 0] + line[:, -1]) / 2
        return Networks.from_layers(new, [moved, *coefs], [bias, *intercepts])

    def member(self, parts: Networks | Smoother) -> Any:
        return self.networks(parts) if isinstance(parts, Networks) else self._smoother(parts)

    def _smoother(self, smoother: Smoother) -> Smoother | None:
        """None if a number that it reads has changed its scale."""
        metric, places = smoother.metric, np.full(len(self.old.sources), -1, np.int64)
        kept = np.flatnonzero(self.origins >= 0)
        places[self.origins[kept]] = kept
        changed = [-1, *(place for own in self.rescalings for place in (own.rank, own.score))]
        if np.isin(places[metric.places], changed).any():
            return None
        levels = metric.levels[self.level_origins] if len(metric.levels) else metric.levels
        metric = replace(
            metric, places=places[metric.places], code_places=places[metric.code_places],
            levels=levels,
        )  # fmt: skip
        return replace(smoother, metric=metric)


def _input_keys(encoder: Encoder) -> list[Any]:
    """The input of a table that has none gets no key."""
    layout, keys = encoder.layout, number_keys(encoder)
    dense = zip(encoder.scales.sources.tolist(), layout.noise_scales.tolist(), strict=False)
    return [
        *((keys[number], part) for number, part in dense),
        *((j,) for j in encoder.categorical),
    ] or [None]


def _rescaling(before: Any, after: Any, rank: int, score: int) -> Rescaling:
    values = np.union1d(before.knots, after.knots) / 2
    ranks = np.array([np.interp(values, s.knots[0] / 2, s.ranks[0]) for s in (after, before)])
    (old_unit, old_mean, old_size), (unit, mean, size) = before.moments[0, :3], after.moments[0, :3]
    with np.errstate(over="ignore"):
        gain = min(size / old_size * (unit / old_unit), LARGEST_GAIN)
    centre = np.clip((old_mean * (old_unit / unit) - mean) / size, -20, 20)
    return Rescaling(rank, ranks, score, gain, -gain * centre)


def rank_rows(architecture: Architecture, place: int) -> NDArray[np.intp]:
    """A dense input's row of the first layer, and then those of its hats, level by level."""
    rows, start = [place], architecture.n_dense
    for level, n_ranks in enumerate(architecture.hat_columns):
        if place < n_ranks:
            rows += range(start + (place << level), start + (place + 1 << level))
        start += n_ranks << level
    return np.array(rows, np.intp)


def line_at(weights: Singles, ranks: Floats) -> Floats:
    """What a rank's rows, (members, rows, units), add at these ranks: (members, ranks, units)."""
    line = weights[:, :1] * ranks[:, None]
    for level in range(weights.shape[1].bit_length() - 1):
        places = (ranks + 0.5) * 2**level
        cells = np.minimum(places.astype(np.intp), 2**level - 1)
        line += weights[:, 2**level + cells] * (1 - abs(2 * (places - cells) - 1))[:, None]
    return line


def _rows_of(line: Floats) -> Floats:
    """The rank's rows that give a line at evenly spaced ranks, but for a constant."""
    rows, step = [line[:, -1:] - line[:, :1]], line.shape[1] // 2
    while step and line.shape[1] > 2:
        own = line[:, ::step]
        rows.append(own[:, 1::2] - (own[:, :-1:2] + own[:, 2::2]) / 2)
        step //= 2
    return np.hstack(rows)


def within(networks: Networks, fresh: Networks) -> Networks:
    """In the wider layers of `fresh`, whose other units stay, as yet unheard."""
    wide = Networks(fresh.architecture, aligned_copy(fresh.weights))
    for own, old in zip(wide.coefs, networks.coefs, strict=True):
        own[..., : old.shape[2]] = 0
        own[:, : old.shape[1], : old.shape[2]] = old[: len(own)]
    for own, old in zip(wide.intercepts, networks.intercepts, strict=True):
        own[:, : old.shape[1]] = old[: len(own)]
    return wide


def tail_times(tail: Tail, gains: Floats) -> Tail:
    return replace(tail, heights=tail.heights * gains[tail.outputs, None])


def with_outputs(member: Any, origins: NDArray[np.intp], gains: Floats, shifts: Floats) -> Any:
    """Networks or a smoother whose output k is gains[k] * the old one at origins[k] + shifts[k]."""
    if isinstance(member, Smoother):
        heads = member.heads[:, origins] * gains.astype(member.heads.dtype)[:, None]
        return replace(member, heads=heads, offsets=gains * member.offsets[origins] + shifts)
    architecture = replace(member.architecture, n_outputs=len(origins))
    moved = Networks(architecture, aligned_zeros(len(member), architecture.n_stored))
    coefs, intercepts = member.coefs, member.intercepts
    coefs[-1] = coefs[-1][..., origins] * gains
    intercepts[-1] = intercepts[-1][:, origins] * gains + shifts
    for own, old in zip(moved.coefs + moved.intercepts, coefs + intercepts, strict=True):
        own[:] = old
    return moved
