"""Algebra on a symmetric matrix that is a sum of overlapping square windows.

A stack has shape (n_windows, width, width), and each window starts half a width after the last.
One window is a dense matrix of any size. Several make a block tridiagonal one.
"""

import numpy as np
from scipy.linalg import cho_solve, cho_solve_banded, cholesky, cholesky_banded, lapack


def span(window: int, width: int) -> slice:
    start = window * width // 2
    return slice(start, start + width)


def full_size(n_windows: int, width: int) -> int:
    return span(n_windows - 1, width).stop


def to_dense(stack: np.ndarray) -> np.ndarray:
    n_windows, width, _ = stack.shape
    dense = np.zeros((full_size(n_windows, width),) * 2)
    for window, part in enumerate(stack):
        dense[span(window, width), span(window, width)] += part
    return dense


class Shifted:
    """The positive definite matrix B = lam I + (1 - lam) M, for a stack M."""

    def __init__(self, gram: np.ndarray, lam: float) -> None:
        self._parts = _overlap(gram)
        self._parts *= 1 - lam
        np.einsum("kii->ki", self._parts)[:] += lam
        self._banded = len(gram) > 1
        if self._banded:
            band = _lower_band(self._parts)
            self._factor = cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)
        else:
            self._factor = cholesky(self._parts[0], lower=True, check_finite=False)

    def solve(self, right_side: np.ndarray) -> np.ndarray:
        solver = cho_solve_banded if self._banded else cho_solve
        return solver((self._factor, True), right_side, check_finite=False)

    def local_inverses(self, middle: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return stacks R and Q that give each window of B⁻¹ and of B⁻¹ G B⁻¹.

        They are RᵀR and RᵀQR, for the stack G = `middle`; Q is empty without one. The factors
        stay apart because multiplying them out loses every digit at small lam.
        """
        reduced = self._parts.copy()
        outer = np.empty((0, 0, 0)) if middle is None else _overlap(middle)
        folded = outer.copy()
        first, second = _halves(reduced)
        sweeps = [(1, first, second), (-1, second, first)] if self._banded else []
        for step, behind, ahead in sweeps:
            transfers = _eliminate(self._parts[::step], reduced[::step], behind, ahead)
            if middle is not None:
                _fold(outer[::step], folded[::step], transfers, behind, ahead)
        for part in reduced:
            # The transpose is the Fortran view, so LAPACK's upper triangle is our lower one.
            lapack.dpotrf(part.T, overwrite_a=True)
            lapack.dtrtri(part.T, overwrite_c=True)
        return reduced, folded if middle is None else whiten(reduced, folded)


def whiten(roots: np.ndarray, stack: np.ndarray) -> np.ndarray:
    return roots @ stack @ roots.transpose(0, 2, 1)


def _halves(stack: np.ndarray) -> tuple[slice, slice]:
    block = stack.shape[1] // 2
    return slice(None, block), slice(block, None)


def _overlap(stack: np.ndarray) -> np.ndarray:
    """Return each window of the summed matrix."""
    parts = stack.copy()
    if len(stack) > 1:
        first, second = _halves(stack)
        parts[1:, first, first] += stack[:-1, second, second]
        parts[:-1, second, second] += stack[1:, first, first]
    return parts


def _lower_band(parts: np.ndarray) -> np.ndarray:
    n_windows, width, _ = parts.shape
    block = width // 2
    rows = np.zeros((n_windows + 1, block, width + block))
    rows[:-1, :, :width] = parts[:, :block]
    rows[-1, :, :block] = parts[-1, block:, block:]
    sliding = np.lib.stride_tricks.sliding_window_view(rows, width, axis=2)
    diagonal = np.arange(block)
    return sliding[:, diagonal, diagonal].reshape(-1, width).T


def _eliminate(
    parts: np.ndarray, reduced: np.ndarray, behind: slice, ahead: slice
) -> list[np.ndarray]:
    """Subtract from each window of `reduced` the Schur complement of all that lies behind it.

    Returns the matrices that carry a solution one block backwards, up to sign.
    """
    transfers = []
    pivots = parts[:, behind, behind].copy()
    for index, link in enumerate(parts[:-1, behind, ahead]):
        transfers.append(lapack.dposv(pivots[index], link)[1])
        pivots[index + 1] -= link.T @ transfers[-1]
    reduced[:, behind, behind] = pivots
    return transfers


def _fold(
    parts: np.ndarray, folded: np.ndarray, transfers: list[np.ndarray], behind: slice, ahead: slice
) -> None:
    """Add to each window of `folded` the quadratic form's share from the blocks behind it."""
    share = np.zeros_like(transfers[0])
    for part, following, transfer in zip(parts[:-1], folded[1:], transfers, strict=True):
        cross = part[ahead, behind] @ transfer
        share = transfer.T @ (part[behind, behind] + share) @ transfer - cross - cross.T
        following[behind, behind] += share
