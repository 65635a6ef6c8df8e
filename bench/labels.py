"""Multilabel y on synthetic tables, beside one LightGBM for each label and scikit-learn's MLP."""

from time import process_time

import numpy as np
from lightgbm import LGBMClassifier, early_stopping
from results import write_results
from scipy.special import expit
from sklearn.datasets import make_multilabel_classification
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import vmse

TEST_ROWS = 4000


def topics(n_rows, n_labels, seed):
    return make_multilabel_classification(n_rows, 30, n_classes=n_labels, random_state=seed)


def shared_causes(n_rows, n_labels, seed):
    """Common and rare labels, which mix the same few smooth functions of the columns."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 12))
    causes = np.column_stack([X[:, 0] * X[:, 1], np.sin(2 * X[:, 2]), X[:, 3], abs(X[:, 4]) - 1])
    logits = 1.5 * causes @ rng.normal(size=(4, n_labels)) - np.linspace(0, 5, n_labels)
    return X, rng.random(logits.shape) < expit(logits)


def separate_rules(n_rows, n_labels, seed):
    """Each label has thresholds on two columns of its own, as trees would have it."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 2 * n_labels))
    holds = (rng.normal(size=X.shape[1]) / 2 < X).reshape(n_rows, -1, 2).all(axis=2)
    return X, rng.random(holds.shape) < np.where(holds, 0.85, 0.05)


def lightgbm(X, Y, X_test):
    """Each stops early on a fifth of the rows."""
    cut, options = len(X) // 5, {"learning_rate": 0.05, "n_jobs": 1, "verbose": -1}
    models = (
        LGBMClassifier(n_estimators=1000, num_leaves=15, **options).fit(
            X[cut:],
            y[cut:],
            eval_X=X[:cut],
            eval_y=y[:cut],
            callbacks=[early_stopping(30, verbose=False)],
        )
        for y in Y.T
    )
    return np.column_stack([model.booster_.predict(X_test) for model in models])


def fitted(model):
    return lambda X, Y, X_test: model.fit(X, Y).predict_proba(X_test)


MLP = MLPClassifier(learning_rate_init=0.003, alpha=0.1, max_iter=100, random_state=0)
MODELS = {
    "vmse fast": fitted(vmse.VMSEClassifier("fast", n_jobs=1, random_state=0)),
    "vmse standard": fitted(vmse.VMSEClassifier(n_jobs=1, random_state=0)),
    "LightGBM": lightgbm,
    "MLP": fitted(make_pipeline(StandardScaler(), MLP)),
}
TABLES = [
    (topics, 3000, 8),
    (shared_causes, 1000, 3),
    (shared_causes, 4000, 30),
    (separate_rules, 4000, 10),
]


def measure(models, seed=0):
    for make, n_rows, n_labels in TABLES:
        X, Y = make(n_rows + TEST_ROWS, n_labels, seed)
        truth = Y[n_rows:]
        for name in models:
            start = process_time()
            said = MODELS[name](X[:n_rows], Y[:n_rows].astype(int), X[n_rows:])
            yield {
                "table": f"{make.__name__.replace('_', ' ')}, {n_rows:,} rows, {n_labels} labels",
                "model": name,
                "seconds": process_time() - start,
                "log loss": -np.log(np.where(truth, said, 1 - said).clip(1e-15)).mean(),
                "AUC": roc_auc_score(truth, said),
            }


if __name__ == "__main__":
    with threadpool_limits(1):
        write_results("labels", list(measure(MODELS)))
