"""Redraw the figures of Grandvalet, Canu and Boucheron, and test their closing conjecture.

Writes docs/img/grandvalet-*.png and prints the tables of docs/replication-grandvalet.md.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_friedman1
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeCV
from sklearn.metrics import mean_squared_error
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler

from vmse import KernelSmoother
from vmse.datasets import load_motorcycle

IMAGES = Path(__file__).parent.parent / "docs" / "img"
PAPER_SETTINGS = [(0.25, 1e6), (0.8, 10), (3, 0.1), (21, 1e-10)]
N_TRAIN, N_TEST, N_REPEATS = 1000, 2000, 3


def print_row(*cells):
    print("|", " | ".join(f"{c:.4g}" if isinstance(c, float) else str(c) for c in cells), "|")


def draw_panels(name, X, y, smoothers, shape, labels):
    """One panel for each smoother, with its compiled networks laid over it."""
    figure = Figure(figsize=(10, 2.9 * shape[0]), layout="constrained")
    panels = figure.subplots(*shape, sharex=True, sharey=True).ravel()
    grid = np.linspace(X.min(0), X.max(0), 600)
    print_row("σ", "λ", "tr(H)", "tr(HHᵀ)", "MSE", "Leave-one-out", "Compiled from", "Distance")
    for panel, smoother in zip(panels, smoothers, strict=True):
        compiled = smoother.fit(X, y).compile(random_state=0)
        exact, learned = smoother.predict(grid), compiled.predict(grid)
        panel.plot(X, y, ".", color="0.55", markersize=5)
        panel.plot(grid, exact, linewidth=2.5, label="closed form")
        panel.plot(grid, learned, "--", linewidth=1.3, label="compiled networks")
        panel.set_title(f"σ = {smoother.sigma_:g}, λ = {smoother.lam_:.2g}")
        print_row(
            *(smoother.sigma_, smoother.lam_, smoother.df_, smoother.df_variance_),
            *(smoother.mse_, smoother.loo_mse_, compiled.trained_on_),
            np.sqrt(mean_squared_error(exact, learned)) / y.std(),
        )
    panels[0].legend(frameon=False)
    figure.supxlabel(labels[0])
    figure.supylabel(labels[1])
    figure.savefig(IMAGES / f"grandvalet-{name}.png", dpi=80)


def figure_1():
    rng = np.random.default_rng(1)
    x = np.concatenate([np.linspace(0, 7, 10), np.linspace(10, 20, 14)])
    x += rng.uniform(-0.1, 0.1, len(x))
    y = np.tanh((x - 8) / 4) + 0.25 * rng.normal(size=len(x))
    sigmas = (0.6, 1, 3, 7, 30, 300)
    smoothers = [KernelSmoother(s, df=2, df_kind="variance", clip=False) for s in sigmas]
    draw_panels("figure-1", x[:, None], y, smoothers, (2, 3), ("x", "y"))


def figure_2():
    smoothers = [KernelSmoother(*setting) for setting in PAPER_SETTINGS]
    labels = ("time (ms)", "acceleration (g)")
    draw_panels("figure-2", *load_motorcycle(), smoothers, (2, 2), labels)


def compiled_distances():
    X, y = load_motorcycle()
    grid = np.linspace(X.min(0), X.max(0), 600)
    lams = (0.1, 0.3, 1, 3, 10)
    print_row("σ", *(f"λ = {lam}" for lam in lams))
    for sigma in (0.8, 3):
        cells = []
        for lam in lams:
            smoother = KernelSmoother(sigma, lam).fit(X, y)
            compiled = smoother.compile(random_state=0)
            error = np.sqrt(mean_squared_error(smoother.predict(grid), compiled.predict(grid)))
            cells.append(f"{error / y.std():.3f} ({compiled.trained_on_})")
        print_row(sigma, *cells)


def tuned_kernel_ridge(X, y):
    """Choose the width and the penalty by leave-one-out, as the smoother does."""
    trials = []
    for sigma in np.geomspace(1, 64, 13):
        gamma = 0.5 / sigma**2
        values, vectors = np.linalg.eigh(rbf_kernel(X, gamma=gamma))
        ridge = RidgeCV(np.geomspace(1e-11, 100, 27), fit_intercept=False)
        ridge.fit(vectors * np.sqrt(values.clip(0)), y)
        trials.append((ridge.best_score_, ridge.alpha_, gamma))
    _, alpha, gamma = max(trials)
    return KernelRidge(alpha=alpha, kernel="rbf", gamma=gamma).fit(X, y)


def friedman(rng, n):
    return make_friedman1(n, random_state=rng.integers(2**31))


def radial_bump(rng, n):
    X = rng.normal(size=(n, 10))
    return X, 20 * np.exp(-(X**2).sum(axis=1) / 10)


def clusters(rng, n):
    """Irregular spacing: eight clusters whose widths span a factor of 16."""
    layout = np.random.default_rng(0)
    centers, direction = layout.normal(size=(8, 10)), layout.normal(size=10) / 3
    which = rng.integers(8, size=n)
    X = centers[which] + np.geomspace(0.05, 0.8, 8)[which, None] * rng.normal(size=(n, 10))
    return X, 5 * np.sin(2 * X @ direction)


def conjecture():
    print_row(
        "Function", "Variance", "Nadaraya-Watson", "Self-tuned λ", "Kernel ridge", "With its widths"
    )
    for simulate in (friedman, radial_bump, clusters):
        errors = []
        for seed in range(N_REPEATS):
            rng = np.random.default_rng(seed)
            (X, truth), (new, wanted) = simulate(rng, N_TRAIN), simulate(rng, N_TEST)
            y = truth + rng.normal(size=N_TRAIN)
            scaler = StandardScaler().fit(X)
            X, new, y, wanted = *map(scaler.transform, (X, new)), y - y.mean(), wanted - y.mean()
            models = [KernelSmoother(lam=lam).fit(X, y) for lam in (1, "auto")]
            models.append(tuned_kernel_ridge(X, y))
            guesses = [model.predict(new) for model in models]
            widths = models[1].sigma_ / models[1].sigma_.min()
            guesses.append(tuned_kernel_ridge(X / widths, y).predict(new / widths))
            errors.append([wanted.var(), *(mean_squared_error(wanted, g) for g in guesses)])
        print_row(simulate.__name__, *np.mean(errors, axis=0))


if __name__ == "__main__":
    for part in (figure_1, figure_2, compiled_distances, conjecture):
        print(f"\n{part.__name__}")
        part()
