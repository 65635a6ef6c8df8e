"""Sizes of saved models, onnxruntime's agreement, and the times of shipping and serving a model.

`python bench/shipping.py [table ...]`. Fits use every core. Times are CPU seconds on one thread.
"""

import os
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from timeit import repeat

import lightgbm
import numpy as np
from results import write_results
from rivals import categories_as_text, make_catboost, make_lightgbm, make_vmse, text_columns
from tables import load_tables
from threadpoolctl import threadpool_limits

import vmse

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read on import.
onnxruntime, onnxmltools = map(import_module, ["onnxruntime", "onnxmltools"])
BATCH = 1000


def least_time(task, number=1):
    return min(repeat(task, timer=process_time, number=number, repeat=3)) / number


def serving_times(predict, rows_of):
    row, batch = partial(predict, rows_of(1)), partial(predict, rows_of(BATCH))
    return {"row": least_time(row, 20), "batch": least_time(batch)}


def first(X, n_rows):
    """Repeats the rows of a small table."""
    return X.iloc[np.arange(n_rows) % len(X)]


def file_figures(save, load, path):
    times = {"save": least_time(lambda: save(path)), "load": least_time(lambda: load(path))}
    return {"bytes": os.path.getsize(path), **times}


def onnx_figures(export, feed_of, X_test, wanted):
    start = process_time()
    graph = export().SerializeToString()
    figures = {"bytes": len(graph), "save": process_time() - start}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    open_session = partial(onnxruntime.InferenceSession, graph, options)
    session = open_session()
    run = partial(session.run, [session.get_outputs()[-1].name])
    found = run(feed_of(session, X_test))[0].reshape(wanted.shape)
    figures |= {
        "load": least_time(open_session),
        "miss": (abs(found - wanted) / wanted.std(0)).max(),
    }
    return figures | serving_times(run, lambda n: feed_of(session, first(X_test, n)))


def by_name(session, X):
    def cells(column, kind):
        if kind == "tensor(string)":
            return column.astype("string").to_numpy(object, na_value="")
        return column.to_numpy(float, na_value=np.nan)

    return {own.name: cells(X[own.name], own.type)[:, None] for own in session.get_inputs()}


def as_codes(session, X):
    codes = {name: X[name].cat.codes.where(X[name].notna()) for name in text_columns(X)}
    return {"X": X.assign(**codes).to_numpy(np.float32)}


def ship_vmse(table, path):
    X, X_test, y, _ = table.split(0)
    model = make_vmse(table.has_classes, X, 0, n_jobs=-1).fit(X, y).set_params(n_jobs=1)
    predict = getattr(model, "predict_proba", model.predict)
    files = file_figures(partial(vmse.save, model), vmse.load, path)
    yield "vmse", files | serving_times(predict, partial(first, X_test))
    export = partial(vmse.to_onnx, model)
    yield "vmse in ONNX", onnx_figures(export, by_name, X_test, predict(X_test))


def ship_catboost(table, path):
    """It exports no model with categories to ONNX."""
    X, X_test, y, _ = table.split(0, categories_as_text(table.X))
    model = make_catboost(table.has_classes, X, 0, n_jobs=-1).fit(X, y)
    predict = partial(getattr(model, "predict_proba", model.predict), thread_count=1)
    files = file_figures(model.save_model, lambda path: type(model)().load_model(path), path)
    yield "CatBoost", files | serving_times(predict, partial(first, X_test))


def ship_lightgbm(table, path):
    X, X_test, y, _ = table.split(0)
    model = make_lightgbm(table.has_classes, X, 0).fit(X, y)
    predict = getattr(model, "predict_proba", model.predict)
    files = file_figures(model.booster_.save_model, partial(lightgbm.Booster, None, None), path)
    yield "LightGBM", files | serving_times(predict, partial(first, X_test))
    inputs = [("X", onnxmltools.convert.common.data_types.FloatTensorType([None, X.shape[1]]))]
    export = partial(onnxmltools.convert_lightgbm, model, initial_types=inputs, zipmap=False)
    yield "LightGBM in ONNX", onnx_figures(export, as_codes, X_test, predict(X_test))


def measure(names):
    with TemporaryDirectory() as folder, threadpool_limits(1):
        for table in load_tables(suites=["check"], names=names):
            for ship in ship_vmse, ship_catboost, ship_lightgbm:
                for model, figures in ship(table, str(Path(folder, "model"))):
                    yield {"table": table.name, "rows": len(table.y), "model": model, **figures}


if __name__ == "__main__":
    write_results("shipping", list(measure(sys.argv[1:])))
