"""One adapter for each model in the benchmark. All have default settings and one thread."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import catboost
import lightgbm
import pandas as pd
from sklearn import ensemble, neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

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


def make_forest(has_classes, X, seed):
    kind = ensemble.RandomForestClassifier if has_classes else ensemble.RandomForestRegressor
    return kind(random_state=seed)


def make_mlp(has_classes, X, seed):
    if has_classes:
        network = neural_network.MLPClassifier(random_state=seed)
    else:
        network = neural_network.MLPRegressor(random_state=seed)
        network = TransformedTargetRegressor(network, transformer=StandardScaler())
    return make_pipeline(SimpleImputer(), StandardScaler(), network)


MODELS = {
    "vmse fast": Entry(partial(make_vmse, effort="fast")),
    "vmse standard": Entry(make_vmse),
    "vmse thorough": Entry(partial(make_vmse, effort="thorough")),
    "CatBoost": Entry(make_catboost, one_hot),
    "CatBoost, native categories": Entry(make_catboost, categories_as_text),
    "LightGBM": Entry(make_lightgbm),
    "Random forest": Entry(make_forest, one_hot),
    "scikit-learn MLP": Entry(make_mlp, one_hot),
}
ABLATIONS = {
    "nu=0": Entry(partial(make_vmse, nu=0)),
    "nu=0.75": Entry(partial(make_vmse, nu=0.75)),
    "sigma=0": Entry(partial(make_vmse, sigma=0)),
    "sigma=0.1, lam=1": Entry(partial(make_vmse, sigma=0.1, lam=1)),
    "sigma=0.1, lam=0.3": Entry(partial(make_vmse, sigma=0.1, lam=0.3)),
    "bootstrap=True": Entry(partial(make_vmse, bootstrap=True)),
}
