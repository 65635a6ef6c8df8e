"""Holds an array that repeats a few values, as rounded weights do, in a few bits a number.

Nothing is lost. A number takes at least one bit, which bounds what a small file can expand to.
"""

import zlib
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

OTHER = 255  # The code of a number that is not in the palette.
LEAST_SIZE = 1024
SAMPLE_SIZE = 100_000
BLOCK_SIZE = 2**15  # Stays in the cache.
HASH_BITS = 16
LEAST_SHARE = 0.4  # Of the numbers. With fewer in the palette, it saves little.


class Coded(NamedTuple):
    shape: tuple[int, ...]
    codes: NDArray[np.uint8]  # A zlib stream of one byte for each number, in C order.
    palette: NDArray[Any]
    others: NDArray[Any]


def encode(array: NDArray[Any]) -> Coded | None:
    """None if the array is better left as it is."""
    is_float = array.dtype in (np.float32, np.float64)
    if not is_float or array.size < LEAST_SIZE or not array.flags.c_contiguous:
        return None
    bits = array.reshape(-1).view(f"u{array.itemsize}")  # These tell every zero and NaN apart.
    # An odd stride does not keep step with the widths of layers.
    values, counts = np.unique(bits[:: array.size // SAMPLE_SIZE | 1], return_counts=True)
    common = np.sort(np.argsort(-counts, kind="stable")[:OTHER])
    if counts[common].sum() < LEAST_SHARE * counts.sum():
        return None
    palette = values[common]
    blocks = np.split(bits, range(BLOCK_SIZE, len(bits), BLOCK_SIZE))
    codes = np.concatenate([_codes(block, palette) for block in blocks])
    # Unused weights make runs of zeros. A search for other repeats only makes the stream longer.
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    stream = compressor.compress(codes.tobytes()) + compressor.flush()
    return Coded(
        array.shape,
        np.frombuffer(stream.ljust(-(-array.size // 8), b"\0"), np.uint8),
        palette.view(array.dtype),
        bits[codes == OTHER].view(array.dtype),
    )


def _codes(bits: NDArray[Any], palette: NDArray[Any]) -> NDArray[np.uint8]:
    """A hash table finds most numbers, and only its misses take a search of the sorted palette."""
    table = np.zeros(2**HASH_BITS, np.uint8)
    table[_hashes(palette)] = np.arange(len(palette))
    codes = table.take(_hashes(bits))
    misses = np.flatnonzero(palette.take(codes) != bits)
    missed = bits[misses]
    places = np.searchsorted(palette[:-1], missed)
    codes[misses] = np.where(palette[places] == missed, places, OTHER)
    return codes


def _hashes(bits: NDArray[Any]) -> NDArray[np.intp]:
    """Fibonacci hashing."""
    width, kind = 8 * bits.itemsize, bits.dtype.type
    factor = kind(0x9E3779B97F4A7C15 >> (64 - width))
    return (bits * factor >> kind(width - HASH_BITS)).astype(np.intp)


def decode(coded: Coded) -> NDArray[Any]:
    shape, stream, palette, others = coded
    if not (
        all(type(n) is int and n > 0 for n in shape)
        and prod(shape) <= 8 * stream.nbytes
        and (stream.dtype, stream.ndim, palette.ndim, others.ndim) == (np.uint8, 1, 1, 1)
        and palette.dtype == others.dtype in (np.float32, np.float64)
        and len(palette) <= OTHER
    ):
        raise ValueError("a coded array's parts do not fit each other.")
    decompressor = zlib.decompressobj()
    codes = np.frombuffer(decompressor.decompress(stream.tobytes(), prod(shape) + 1), np.uint8)
    unlisted = np.flatnonzero(codes >= len(palette))
    if not (
        decompressor.eof
        and (len(codes), len(unlisted)) == (prod(shape), len(others))
        and (codes[unlisted] == OTHER).all()
    ):
        raise ValueError("a coded array's codes do not match its shape or its numbers.")
    array = np.pad(palette, (0, OTHER + 1 - len(palette))).take(codes)
    array[unlisted] = others
    return array.reshape(shape)
