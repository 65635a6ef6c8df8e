"""The closed-form smoother of Grandvalet, Canu and Boucheron, and its compiled form."""

from vmse._smoother._compiled import CompiledSmoother
from vmse._smoother._estimator import KernelSmoother

__all__ = ["CompiledSmoother", "KernelSmoother"]
