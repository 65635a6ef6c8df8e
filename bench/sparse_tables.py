"""Synthetic sparse tables: texts and one-hot columns, both with Zipf's frequencies."""

from functools import partial

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfTransformer

N_COLUMNS = 50_000


def zipf(n, power=1.0):
    shares = (np.arange(n) + 2.7) ** -power
    return shares / shares.sum()


def count(rows, columns, shape):
    return csr_array((np.ones(len(rows)), (rows.astype("i4"), columns.astype("i4"))), shape)


def standard(scores):
    return (scores - scores.mean()) / scores.std()


def draw_classes(rng, logits):
    return (rng.random(len(logits)) < expit(logits)).astype(int)


def write_texts(rng, n_rows, length, n_topics=30):
    """Word counts, and each text's topic, which gives some of its words frequencies of its own."""
    lengths = np.ceil(rng.lognormal(np.log(length), 0.7, n_rows)).astype(int)
    topics, rows = rng.integers(n_topics, size=n_rows), np.arange(n_rows).repeat(lengths)
    words, spreads = np.empty(len(rows), int), np.minimum(np.arange(N_COLUMNS) / 400, 0.9)
    for topic in range(n_topics):
        shares, own = zipf(N_COLUMNS) * rng.lognormal(0, spreads), topics[rows] == topic
        words[own] = rng.choice(N_COLUMNS, own.sum(), p=shares / shares.sum())
    repeats = rng.geometric(0.85, len(rows))  # A word that is used tends to be used again.
    return count(rows.repeat(repeats), words.repeat(repeats), (n_rows, N_COLUMNS)), topics


def topics(rng, n_rows, length=80):
    """The class is a group of topics, so every word tells a little."""
    X, topics = write_texts(rng, n_rows, length)
    return X, topics % 2


def keywords(rng, n_rows, length=50, share=0.04, n_pairs=0):
    """A few words have weights. Pairs of common words may have one too, as "not good" has."""
    X = write_texts(rng, n_rows, length)[0]
    has = (X > 0).astype(float)
    weights = rng.normal(size=N_COLUMNS) * (rng.random(N_COLUMNS) < share)
    weights[:20] = 0
    logits = 2.5 * standard(has @ weights / np.sqrt(has.sum(axis=1)))
    if n_pairs:
        left, right = (has[:, rng.choice(np.arange(4, 40), n_pairs)].toarray() for _ in "lr")
        pairs = (left - left.mean(axis=0)) * (right - right.mean(axis=0))
        logits += 2 * standard(pairs @ rng.normal(size=n_pairs))
    return X, draw_classes(rng, logits)


def one_hot(rng, n_rows, sizes, crossing=0.0, n_numbers=0):
    """Every level has a weight. With `crossing`, the first columns also interact in pairs."""
    sizes = [*sizes, N_COLUMNS - sum(sizes) - n_numbers]
    levels = [rng.choice(size, n_rows, p=zipf(size)) for size in sizes]
    effects = [rng.normal(size=(size, 3))[own] for size, own in zip(sizes, levels, strict=True)]
    logits = 2 * standard(sum(rng.exponential() * own[:, 0] for own in effects))
    pairs = zip(effects[:6:2], effects[1:6:2], strict=True)
    logits += crossing * standard(sum((a[:, 1:] * b[:, 1:]).sum(axis=1) for a, b in pairs))
    numbers = rng.normal(size=(n_rows, n_numbers))
    if n_numbers:
        logits += np.sin(2 * numbers[:, 0]) + numbers[:, 1] * (1 + effects[0][:, 1])
    parts = [
        count(np.arange(n_rows), own, (n_rows, size))
        for size, own in zip(sizes, levels, strict=True)
    ]
    return hstack([*parts, csr_array(numbers)], "csr"), draw_classes(rng, logits)


def with_tf_idf(make, rng, n_rows):
    X, y = make(rng, n_rows)
    return csr_array(TfidfTransformer().fit_transform(X)), y


SIZES = (5, 12, 30, 50, 200, 500, 2000, 5000, 12_000)
TABLES = {
    "Topics, counts": topics,
    "Topics, tf-idf": partial(with_tf_idf, topics),
    "Short topics, tf-idf": partial(with_tf_idf, partial(topics, length=15)),
    "Keywords, counts": keywords,
    "Keywords, tf-idf": partial(with_tf_idf, partial(keywords, share=0.3)),
    "Word pairs, tf-idf": partial(with_tf_idf, partial(keywords, n_pairs=8)),
    "One-hot, 10 columns": partial(one_hot, sizes=SIZES),
    "One-hot, 40 columns": partial(one_hot, sizes=(1250,) * 39),
    "One-hot, crossed": partial(one_hot, sizes=SIZES, crossing=2.0),
    "One-hot and numbers": partial(one_hot, sizes=SIZES, n_numbers=6),
}
