"""Finds the independent observations among a table's rows, since only those can judge a model.

Copies of a row, as after oversampling or a join, are one observation of greater weight. Rows that
agree by chance are several, and so is a row whose weight is a tally.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from vmse._networks import Examples, Floats, Singles
from vmse._table._layout import RowLayout
from vmse._training._sparse import sparse_chances, sparse_hashes
from vmse._wild import FEW

UNLIKELY = 0.05  # A row that chance would give less often than this repeats only as a copy.
# Where this many repeated inputs have several targets, they really do recur: with single rows
# about, and without.
MIXED_SHARES = (0.05, 0.3)
SINGLE_SHARE = 0.15
FINE_HAT_LEVELS = 6  # A column with this many has more values than a sample shows.
MOST_COMMON_ROWS = 3
SAMPLE_ROWS = 2000
TALLIED_ROWS = 20_000  # Tallies stand for at most this many rows, or else four each.
FEW_INPUTS = 50
ROWS_A_SHARE = 50


class Observations(NamedTuple):
    rows: NDArray[np.intp]  # The row behind each.
    weights: Floats
    groups: NDArray[np.intp] | None
    of_row: NDArray[np.intp]  # For each row, an observation that stands for it.


def find_observations(
    examples: Examples, layout: RowLayout, tallies: Floats, groups: NDArray[np.intp] | None
) -> Observations | None:
    """None if each row is one observation. `tallies` are the weights on the user's own scale."""
    input_hashes = _hashes(examples.inputs)
    if examples.sparse is not None:
        input_hashes += sparse_hashes(examples.sparse)
    if np.diff(np.sort(input_hashes)).all():
        return None
    target_hashes = _hashes(examples.targets)
    _, firsts, distinct, n_repeats = np.unique(
        input_hashes * np.uint64(0x9E3779B97F4A7C15) + target_hashes, True, True, True
    )
    # From here on, there is one entry for each distinct row.
    inputs, targets = _number(input_hashes[firsts]), _number(target_hashes[firsts])
    n_alike = np.bincount(inputs, n_repeats)[inputs]
    is_mixed = np.bincount(inputs)[inputs] > 1
    target_shares = np.bincount(targets)[targets] / len(firsts)
    weights = examples.row_weights

    if n_repeats.max() == 1:
        is_tally = np.ptp(tallies) and is_mixed.mean() >= 0.5 and targets.max() < len(firsts) / 2
        return _untally(tallies, weights, groups, inputs[distinct]) if is_tally else None

    is_rare = n_alike > 1
    is_rare[is_rare] = _chances(examples, layout, firsts, is_rare) * examples.n_rows < UNLIKELY
    # Related columns make every row look rare. But no copy has another target.
    votes = is_rare / np.bincount(inputs)[inputs]
    # Oversampling a class, or the whole table, leaves that class hardly any single rows.
    has_singles = np.bincount(targets, n_repeats == 1) > SINGLE_SHARE * np.bincount(targets)
    is_rare &= votes @ is_mixed < np.where(has_singles[targets], *MIXED_SHARES) * votes.sum()
    is_copied = (n_repeats > 1) & (is_rare | is_mixed & (n_alike * target_shares < UNLIKELY))
    # A very few much repeated rows, such as an empty one, are common cases.
    is_common = is_copied & (n_repeats >= FEW)
    is_copied &= ~is_common | (is_common.sum() > MOST_COMMON_ROWS)
    originals = np.where(is_copied[distinct], firsts[distinct], np.arange(examples.n_rows))
    rows, of_row = np.unique(originals, return_inverse=True)
    groups = None if groups is None else _number(groups[rows])
    if not is_copied.any() or len(rows) < 2 or (groups is not None and not groups.any()):
        return None
    return Observations(rows, np.bincount(of_row, weights).astype(float), groups, of_row)


def _hashes(table: Singles) -> NDArray[np.uint64]:
    factors = np.random.default_rng(0).integers(2**64, size=table.shape[1], dtype=np.uint64) | 1
    blocks = gen_batches(len(table), 1 + 2**18 // table.shape[1])
    return np.concatenate([table[block].view(np.uint32) @ factors for block in blocks])


def _number(values: NDArray[Any]) -> NDArray[np.intp]:
    return np.unique(values, return_inverse=True)[1]


def _chances(
    examples: Examples, layout: RowLayout, rows: NDArray[np.intp], wanted: NDArray[np.bool_]
) -> Floats:
    """How often the inputs of the wanted rows would arise, were the columns independent."""
    places = np.unique(layout.sources, return_index=True)[1]
    fine = np.flatnonzero(layout.hat_levels >= FINE_HAT_LEVELS)
    fine = fine[np.unique(layout.sources[fine], return_index=True)[1]]  # A date has several.
    sample = np.sort(examples.inputs[rows[:SAMPLE_ROWS]].T)  # Rows come in order of their hash.
    sparse, rows = examples.sparse_rows(rows), rows[wanted]
    chances = np.ones(len(rows)) if sparse is None else sparse_chances(sparse)[wanted]
    for place in (*places, *fine):
        column, values = sample[place], examples.inputs[rows, place]
        n_equal = np.searchsorted(column, values, "right") - np.searchsorted(column, values)
        chances *= np.maximum(n_equal, 1) / len(column)
    return chances


def _untally(
    tallies: Floats, weights: Floats, groups: NDArray[np.intp] | None, inputs: NDArray[np.intp]
) -> Observations:
    """Leaving out a whole tally would leave only the other targets of its inputs to learn from."""
    rows = np.arange(len(tallies))
    are_shares = tallies.mean() < 2 and not np.allclose(tallies, tallies.round())
    if are_shares and inputs.max() >= FEW_INPUTS:
        return Observations(rows, weights, inputs if groups is None else groups, rows)
    if are_shares:
        tallies = tallies * (ROWS_A_SHARE / tallies.mean())
    thinning = min(max(TALLIED_ROWS, 4 * len(rows)) / tallies.sum(), 1)
    sizes = np.maximum((tallies * thinning).round(), 1).astype(np.intp)
    rows = np.repeat(rows, sizes)
    groups = None if groups is None else groups[rows]
    return Observations(rows, (weights / sizes)[rows], groups, np.cumsum(sizes) - sizes)
