"""One adapter for each model in the benchmark. Each has its best ordinary form, on one thread."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import catboost
import lightgbm
import numpy as np
import pandas as pd
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

import vmse


class Entry(NamedTuple):
    make: Callable  # (has_classes, prepared X, seed) -> an unfitted model
    prepare: Callable = lambda X: X  # Not timed, which favours the models that need it.


def one_hot(X):
    return pd.get_dummies(X, dtype=float).to_numpy(float)


def categories_as_text(X):
    return X.assign(
        **{name: X[name].map(str).astype(object).fillna("") for name in text_columns(X)}
    )


def text_columns(X):
    return list(X.select_dtypes(exclude="number")) if isinstance(X, pd.DataFrame) else []


def make_vmse(has_classes, X, seed, **settings):
    kind = vmse.VMSEClassifier if has_classes else vmse.VMSERegressor
    return kind(**{"n_jobs": 1, "random_state": seed, **settings})


def make_catboost(has_classes, X, seed, n_jobs=1):
    kind = catboost.CatBoostClassifier if has_classes else catboost.CatBoostRegressor
    return kind(
        thread_count=n_jobs, random_seed=seed, cat_features=text_columns(X) or None,
        verbose=0, allow_writing_files=False,
    )  # fmt: skip


def make_lightgbm(has_classes, X, seed, n_jobs=1):
    kind = lightgbm.LGBMClassifier if has_classes else lightgbm.LGBMRegressor
    return kind(n_jobs=n_jobs, random_state=seed, verbose=-1)


class StoppedLightGBM(lightgbm.LGBMClassifier):
    """Stops early on a held-out tenth. With many classes, LightGBM's defaults diverge."""

    def fit(self, X, y):
        held_out = np.arange(len(y)) % 10 == 0
        held_out[np.unique(y, return_index=True)[1]] = False  # Every class must be trained on.
        return super().fit(
            X[~held_out], y[~held_out], eval_set=[(X[held_out], y[held_out])],
            callbacks=[lightgbm.early_stopping(10, verbose=False)],
        )  # fmt: skip


def make_stopped_lightgbm(has_classes, X, seed, n_jobs=1):
    return StoppedLightGBM(**make_lightgbm(has_classes, X, seed, n_jobs).get_params())


def make_gaussian_process(has_classes, X, seed):
    kernel = ConstantKernel() * RBF(np.ones(X.shape[1]), length_scale_bounds=(1e-2, 1e4))
    return GaussianProcessRegressor(
        kernel, normalize_y=True, n_restarts_optimizer=3, random_state=seed
    )


MODELS = {
    "vmse fast": Entry(partial(make_vmse, effort="fast")),
    "vmse standard": Entry(make_vmse),
    "vmse thorough": Entry(partial(make_vmse, effort="thorough")),
    "CatBoost": Entry(make_catboost, categories_as_text),
    "LightGBM": Entry(make_lightgbm),
}
SURROGATES = {
    "vmse standard": make_vmse,
    "Gaussian process": make_gaussian_process,
    "CatBoost": make_catboost,
    "nu=0": partial(make_vmse, nu=0),
}
