"""Exports fitted models to ONNX. Each module here follows one part of the model."""

from typing import TYPE_CHECKING, Any

from sklearn.exceptions import NotFittedError

from vmse._bag import Bag
from vmse._estimators import VMSEClassifier, VMSERegressor
from vmse._smoother import CompiledSmoother, KernelSmoother

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(model: Any) -> "ModelProto":
    """Convert a fitted model to one ONNX graph, from raw columns to its answers.

    It needs the `onnx` extra, and uses standard operators only.

    Parameters
    ----------
    model : a fitted VMSERegressor or VMSEClassifier, a CompiledSmoother or a Bag
        What ONNX cannot express, such as wide sparse input, is a ValueError that names it.

    Returns
    -------
    onnx.ModelProto
        It has an input of shape (rows, 1) for each column, by its name, or else as x0, x1 and so
        on. An input is a double, with NaN where missing, or a string, with "". Dates count seconds
        since 1970 in UTC. Each input's `doc_string` says what it takes. The output is
        "prediction", or for a classifier "label" and "probabilities".

    Examples
    --------
    >>> import onnxruntime, vmse
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = vmse.VMSEClassifier("fast", random_state=0).fit(X, y)
    >>> session = onnxruntime.InferenceSession(vmse.to_onnx(model).SerializeToString())
    >>> session.run(["label"], {name: X[[name]].to_numpy()[[0, -1]] for name in X})[0].tolist()
    [0, 2]
    """
    if isinstance(model, KernelSmoother):
        raise TypeError("A KernelSmoother has no form in ONNX. Export what its compile() returns.")
    if not isinstance(model, VMSERegressor | VMSEClassifier | CompiledSmoother | Bag):
        raise TypeError(
            "vmse.to_onnx takes a VMSERegressor, a VMSEClassifier, a CompiledSmoother or a Bag; "
            f"got {type(model).__name__}."
        )
    if not isinstance(model, Bag) and not hasattr(model, "n_features_in_"):
        raise NotFittedError(f"This {type(model).__name__} is not fitted yet. Call 'fit' first.")
    try:
        from vmse._export._models import convert
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "vmse.to_onnx needs onnx: pip install onnx", name=error.name
        ) from error
    return convert(model)
