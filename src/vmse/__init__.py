"""Bagged neural networks for tables, trained with the VMSE cost and perturbed inputs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vmse._kernel import simd_level

if TYPE_CHECKING:
    from vmse import datasets as datasets
    from vmse import plot as plot
    from vmse._bag import Bag, train_bag
    from vmse._estimators import VMSEClassifier, VMSERegressor
    from vmse._export import to_onnx
    from vmse._inspect._explanation import Explanation
    from vmse._smoother import CompiledSmoother, KernelSmoother
    from vmse._storage import load, save

__version__ = "0.1.0"
__all__ = [
    "Bag",
    "CompiledSmoother",
    "Explanation",
    "KernelSmoother",
    "VMSEClassifier",
    "VMSERegressor",
    "load",
    "save",
    "simd_level",
    "to_onnx",
    "train_bag",
]

# Imported on first use, since scikit-learn and matplotlib each take most of a second.
_HOMES = {
    "Bag": "_bag",
    "train_bag": "_bag",
    "VMSEClassifier": "_estimators",
    "VMSERegressor": "_estimators",
    "Explanation": "_inspect._explanation",
    "CompiledSmoother": "_smoother",
    "KernelSmoother": "_smoother",
    "load": "_storage",
    "save": "_storage",
    "to_onnx": "_export",
    "datasets": "datasets",
    "plot": "plot",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vmse' has no attribute {name!r}")
    module = import_module(f"vmse.{_HOMES[name]}")
    return module if _HOMES[name] == name else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
