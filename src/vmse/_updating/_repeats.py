"""Recognises a batch that comes again. Its rows would flatter the model that has learned them."""

from dataclasses import replace
from zlib import crc32

import numpy as np

from vmse._updating._step import JUDGED_ROWS
from vmse._updating._stream import Batch, State

REMEMBERED = 4096
CHECKED_COLUMNS = 32


def checksum_of(batch: Batch) -> int | None:
    """Of y, the weights and some cells. None for so few rows that they could recur by chance."""
    if len(batch.y) < JUDGED_ROWS:
        return None
    total = crc32(batch.weights.tobytes(), crc32(batch.y.astype(np.float64).tobytes()))
    table = batch.take(np.arange(JUDGED_ROWS)).table
    columns, sparse = np.arange(table.n_columns), table.container.sparse_columns
    if len(sparse) and (cells := table.container.nonzeros(sparse)) is not None:
        total = crc32(cells.indices.astype(np.int64).tobytes() + cells.data.tobytes(), total)
        columns = np.delete(columns, sparse)
    for column in columns[:: 1 + len(columns) // CHECKED_COLUMNS].tolist():
        values, places = table.distinct(column)
        total = crc32(repr(values).encode() + places.astype(np.int64).tobytes(), total)
    return total


def remembering(state: State, checksum: int | None) -> State:
    if checksum is None:
        return state
    checksums = np.append(state.stream.checksums, np.uint32(checksum))[-REMEMBERED:]
    return state._replace(stream=replace(state.stream, checksums=checksums))
