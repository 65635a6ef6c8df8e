"""Chooses the build of the kernel to run, once, at import."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from vmse._kernel._cpu import runnable_levels

MODULES = {"baseline": "vmse._core", "avx2": "vmse._kernel._avx2", "avx512": "vmse._kernel._avx512"}


def available_levels() -> list[str]:
    """The levels that are both built and runnable here, slowest first."""
    return [level for level in runnable_levels() if find_spec(MODULES[level])]


def _choose_level() -> str:
    available = available_levels()
    level = os.environ.get("VMSE_SIMD") or available[-1]
    if level not in available:
        problem = "cannot run on this CPU and OS" if level in MODULES else "is not a CPU level"
        raise ValueError(f"VMSE_SIMD={level!r} {problem}; choose from {', '.join(available)}.")
    return level


_level = _choose_level()
if TYPE_CHECKING:
    from vmse import _core as core
else:
    core = import_module(MODULES[_level])


def simd_level() -> str:
    """Name the CPU level in use. Setting `VMSE_SIMD` before import forces one.

    Returns
    -------
    {"baseline", "avx2", "avx512"}

    Examples
    --------
    >>> import vmse
    >>> vmse.simd_level() in ("baseline", "avx2", "avx512")
    True
    """
    return _level
