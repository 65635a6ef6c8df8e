"""Elo ratings from errors: a Bradley-Terry fit to every pair of methods on every table."""

import numpy as np
import pandas as pd

ANCHOR, ANCHOR_ELO = "RandomForest (default)", 1000
N_SWEEPS = 500


def rate(errors):
    """Each method's Elo, from a row of errors for each table and a column for each method."""
    # As in TabArena, a method that could not run on a table gets the forest's error there.
    values = np.where(errors.isna(), errors[[ANCHOR]], errors)
    outcomes = (1 + np.sign(values[:, None, :] - values[:, :, None])) / 2
    points = outcomes.sum(axis=0) - len(values) / 2 * np.eye(errors.shape[1])
    games, strengths = points + points.T, np.ones(len(points))
    for _ in range(N_SWEEPS):  # Zermelo's iteration.
        strengths = points.sum(axis=1) / (games / np.add.outer(strengths, strengths)).sum(axis=1)
    ratings = pd.Series(400 * np.log10(strengths), errors.columns)
    return ratings + ANCHOR_ELO - ratings[ANCHOR]
