"""Repeats Lemaire's study of bagging with the VMSE cost, and redraws its figures 1 to 4."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from pages import IMAGES, markdown, write_section
from sklearn.model_selection import StratifiedKFold
from tables import credit

import vmse

NUS = [0, 0.01, 0.1, 1, 10, 100]
N_MEMBERS, N_SEEDS = 15, 5
MEASURES = {"MSE": 2, "VSE": 3, "Error (%)": 4}  # With the paper's figure numbers.
SCORINGS = ["Whole database", "Held-out folds"]


def load(path):
    """Categories as integers, and NaN where a value is missing."""
    frame = credit(path)
    for name in frame.select_dtypes(exclude="number"):
        codes = pd.factorize(frame[name].astype(object), sort=True)[0]
        frame[name] = np.where(codes < 0, np.nan, codes)
    values = frame.to_numpy(float)
    return values[:, :-1], values[:, -1]


def prepare(X, training):
    """Missing values become the training rows' minimum, as in the paper; then standardised."""
    X = np.where(np.isnan(X), np.nanmin(X[training], axis=0), X)
    return (X - X[training].mean(axis=0)) / X[training].std(axis=0)


def train(X, y, nu, seed):
    return vmse.train_bag(X, y, N_MEMBERS, nu=nu, max_epochs=500, random_state=seed)


def member_outputs(X, y, nu, seed):
    """Each member's output for each row, under both ways of scoring."""
    whole = prepare(X, slice(None))
    held_out = np.empty((N_MEMBERS, len(y)))
    for training, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(X, y):
        inputs = prepare(X, training)
        held_out[:, test] = train(inputs[training], y[training], nu, seed).predict_members(
            inputs[test]
        )
    return train(whole, y, nu, seed).predict_members(whole), held_out


def study(X, y):
    for nu in NUS:
        for seed in range(N_SEEDS):
            for scoring, members in zip(SCORINGS, member_outputs(X, y, nu, seed), strict=True):
                for size in range(1, N_MEMBERS + 1):
                    squares = (y - members[:size].mean(axis=0)) ** 2
                    figures = squares.mean(), squares.var(), 100 * np.mean(squares > 0.25)
                    yield scoring, nu, size, *figures


def draw(means):
    figure, axes = plt.subplots(3, 2, figsize=(9, 9), sharex=True, layout="constrained")
    for row, (measure, number) in zip(axes, MEASURES.items(), strict=True):
        for ax, scoring in zip(row, SCORINGS, strict=True):
            for nu in NUS:
                ax.plot(means.loc[scoring, nu][measure], marker=".", label=f"ν = {nu:g}")
            ax.set(title=f"Figure {number}: {scoring.lower()}", ylabel=measure)
    for ax in axes[-1]:
        ax.set_xlabel("Bootstraps")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.savefig(IMAGES / "lemaire-2-to-4.png", dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("credit", nargs="?", help="a copy of crx.data; without it, OpenML is asked")
    X, y = load(parser.parse_args().credit)
    results = pd.DataFrame(study(X, y), columns=["scoring", "ν", "size", *MEASURES])
    means = results.groupby(["scoring", "ν", "size"]).mean()
    draw(means)

    X = prepare(X, slice(None))
    bags = {f"ν = {nu}": train(X, y, nu, 0) for nu in (0, 1, 10)}
    vmse.plot.error_distribution(bags, X, y).figure.savefig(IMAGES / "lemaire-1.png", dpi=90)

    final = means.xs(N_MEMBERS, level="size")
    table = pd.concat([final.loc[s].add_prefix(f"{s}: ") for s in SCORINGS], axis=1)
    table.index = pd.Index([f"{nu:g}" for nu in table.index], name="ν")
    write_section("replication-lemaire.md", "results", markdown(table))
    print(table)


if __name__ == "__main__":
    main()
