"""FANN's incremental training, called through ctypes. Needs Debian's libfann-dev."""

import ctypes
from ctypes import POINTER, c_float, c_uint, c_void_p
from ctypes.util import find_library

import numpy as np

INCREMENTAL, SIGMOID, LINEAR_ERROR = 0, 3, 0
SIGNATURES = {
    "create_standard_array": (c_void_p, c_uint, POINTER(c_uint)),
    "create_train": (c_void_p, c_uint, c_uint, c_uint),
    "set_training_algorithm": (None, c_void_p, c_uint),
    "set_train_error_function": (None, c_void_p, c_uint),
    "set_activation_function_hidden": (None, c_void_p, c_uint),
    "set_activation_function_output": (None, c_void_p, c_uint),
    "set_learning_rate": (None, c_void_p, c_float),
    "train_epoch": (c_float, c_void_p, c_void_p),
    "destroy": (None, c_void_p),
    "destroy_train": (None, c_void_p),
}


class TrainData(ctypes.Structure):
    _fields_ = (
        ("errno", c_uint),
        ("error_log", c_void_p),
        ("errstr", c_void_p),
        ("sizes", c_uint * 3),
        ("input", POINTER(POINTER(c_float))),
        ("output", POINTER(POINTER(c_float))),
    )


def load():
    path = find_library("floatfann")
    if path is None:
        raise OSError("FANN is not installed: apt-get install libfann-dev")
    library = ctypes.CDLL(path)
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(library, f"fann_{name}")
        function.restype, function.argtypes = result, arguments
    return library


def train(fann, X, Y, hidden_layer_sizes, epochs, learning_rate):
    """Trains one logistic network, and returns its last epoch's MSE."""
    sizes = (X.shape[1], *hidden_layer_sizes, Y.shape[1])
    network = fann.fann_create_standard_array(len(sizes), (c_uint * len(sizes))(*sizes))
    fann.fann_set_training_algorithm(network, INCREMENTAL)
    fann.fann_set_train_error_function(network, LINEAR_ERROR)
    fann.fann_set_activation_function_hidden(network, SIGMOID)
    fann.fann_set_activation_function_output(network, SIGMOID)
    # FANN's step leaves out the 2 of the squared error's gradient.
    fann.fann_set_learning_rate(network, 2 * learning_rate)
    data = fann.fann_create_train(len(X), X.shape[1], Y.shape[1])
    fields = TrainData.from_address(data)
    np.ctypeslib.as_array(fields.input[0], X.shape)[:] = X
    np.ctypeslib.as_array(fields.output[0], Y.shape)[:] = Y
    for _ in range(epochs):
        mse = fann.fann_train_epoch(network, data)
    fann.fann_destroy_train(data)
    fann.fann_destroy(network)
    return mse
