"""Reads a table that the user keeps as a CSV file, with its target in the column `target`."""

import pandas as pd


def read_table(path, **options):
    """X, whose text columns have the category dtype, and y."""
    X = pd.read_csv(path, **options)
    y = X.pop("target").to_numpy(float)
    return X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "datetime"]), "category")), y
