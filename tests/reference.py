"""The training rule in plain float64 NumPy, one example at a time."""

from itertools import chain

import numpy as np
from scipy.special import expit, ndtri, softmax

WEIGHTS, BOOTSTRAP, ORDER, NOISE = range(4)
DROPOUT_KEYS, ENTRY_KEY, ROUNDING_KEYS = -2, -4 * 10**8, -(10**9)
THINNING_KEY, THINNING_MEMORY = -5 * 10**8, 128
MASK_KEYS, N_MASK_OFFSETS = -2 * 10**9, 512


def smooth_relu(z):
    gate = np.clip((z + 1) / 2, 0, 1)
    return np.where(z < 1, gate**2, z), gate


ACTIVATIONS = {
    "logistic": lambda z: (expit(z), expit(z) * expit(-z)),
    "tanh": lambda z: (np.tanh(z), 1 - np.tanh(z) ** 2),
    "relu": lambda z: (np.maximum(z, 0), 1.0 * (z > 0)),
    "smooth_relu": smooth_relu,
}
UNTRAINED = {"cosine": lambda z: (np.cos(2 * np.pi * z), None)}
OUTPUTS = {
    "logistic": expit,
    "identity": lambda z: z,
    "softmax": softmax,
    "exp": lambda z: np.exp(np.clip(z, -20, 20)),
}


def splitmix(seed, index):
    z = (int(seed) + (int(index) + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def epoch_order(seed, epoch, counts):
    stream = splitmix(seed, ORDER + 2 * epoch)
    order = np.repeat(np.arange(len(counts)), counts)
    for i in range(len(order)):
        j = (splitmix(stream, i // 2) >> 32 * (i % 2)) % 2**32 * (i + 1) >> 32
        order[[i, j]] = order[[j, i]]
    return order


def epoch_uniforms(seed, epoch, n_steps, sources):
    stream = splitmix(seed, NOISE + 2 * epoch)
    keys = np.array([splitmix(stream, source) % 2**32 for source in sources], np.uint32)
    return uniforms_of(keys, n_steps)


def uniforms_of(keys, n_steps):
    h = keys + np.arange(n_steps, dtype=np.uint32)[:, None] * np.uint32(0x9E3779B9)
    h = (h ^ h >> 16) * np.uint32(0x7FEB352D)
    h = (h ^ h >> 15) * np.uint32(0x846CA68B)
    return (h >> 8 | 1) / 2**24


def epoch_noise(seed, epoch, n_steps, sources):
    return ndtri(epoch_uniforms(seed, epoch, n_steps, sources))


def epoch_categories(seed, epoch, n_steps, n_categorical, dropout):
    """The value of each categorical term in each step."""
    uniforms = epoch_uniforms(seed, epoch, n_steps, DROPOUT_KEYS - np.arange(n_categorical))
    return (uniforms >= np.float32(dropout)) / (1 - dropout)


def epoch_entries(seed, epoch, n_steps, n_sparse, dropout):
    """The factor on each sparse input in each step."""
    key = splitmix(splitmix(seed, NOISE + 2 * epoch), ENTRY_KEY)
    keys = np.array([(key + j) % 2**32 for j in range(n_sparse)], np.uint32)
    return (uniforms_of(keys, n_steps) >= np.float32(dropout)) / (1 - dropout)


def epoch_masks(seed, epoch, n_steps, n_units, dropout):
    """The factor on each unit of the first hidden layer in each step."""
    if not dropout:
        return np.ones((n_steps, n_units))
    stream = splitmix(seed, NOISE + 2 * epoch)
    offset_seed, table_seed = splitmix(stream, MASK_KEYS), splitmix(stream, MASK_KEYS - 1)
    uniforms = np.array([splitmix(table_seed, k) / 2**64 for k in range(N_MASK_OFFSETS + n_units)])
    offsets = [splitmix(offset_seed, step) % N_MASK_OFFSETS for step in range(n_steps)]
    return (uniforms[np.add.outer(offsets, range(n_units))] >= np.float32(dropout)) / (1 - dropout)


def expand(architecture, row, categories=None):
    """The wide input that the kernel's look-ups stand for, and the term behind each element."""
    dense = row[: architecture.n_dense]
    values, terms = list(dense), list(range(len(dense)))
    for level, n_columns in enumerate(architecture.hat_columns):
        centres = (np.arange(2**level) + 0.5) / 2**level - 0.5
        for rank in dense[:n_columns]:
            values += list(np.maximum(1 - np.abs(rank - centres) * 2 ** (level + 1), 0))
            terms += [terms[-1] + 1] * 2**level
    codes = row[architecture.n_dense :][: architecture.n_categorical].astype(int)
    owners = np.zeros(architecture.n_category_rows, int)
    owners[codes] = len(set(terms)) + np.arange(len(codes))
    values += list(np.bincount(codes, categories, architecture.n_category_rows))
    return np.array(values, float), np.array([*terms, *owners], int)


def forward(architecture, coefs, intercepts, x, mask=1):
    """The output, each layer's input, and each hidden layer's slope."""
    inputs, slopes = [x], []
    for coef, intercept in zip(coefs[:-1], intercepts[:-1], strict=True):
        out, slope = (ACTIVATIONS | UNTRAINED)[architecture.activation](
            inputs[-1] @ coef + intercept
        )
        if len(inputs) == 1 and slope is not None:
            out, slope = out * mask, slope * mask
        inputs.append(out)
        slopes.append(slope)
    return OUTPUTS[architecture.output](inputs[-1] @ coefs[-1] + intercepts[-1]), inputs, slopes


def layers_of(architecture, weights):
    return (
        [coef.astype(float) for coef in architecture.coefs(weights)],
        [intercept.astype(float) for intercept in architecture.intercepts(weights)],
    )


class Thinning:
    """Gives the factor on each of an epoch's steps, from the step's size. 0 skips it."""

    def __init__(self, seed, epoch, strength):
        self.seed = splitmix(splitmix(seed, NOISE + 2 * epoch), THINNING_KEY)
        self.strength, self.step, self.mean_square = strength, 0, 0

    def __call__(self, size):
        threshold = self.strength * self.mean_square**0.5
        chance = splitmix(self.seed, self.step) / 2**64
        self.step += 1
        self.mean_square += (size**2 - self.mean_square) / THINNING_MEMORY
        return max(threshold / size, 1) if size > chance * threshold else 0


def descent(link, rule, e, output):
    if link == "logistic" and not rule.cross_entropy:
        return e * output * (1 - output)
    if link == "exp":
        return e * output ** (1 - rule.power)
    if link == "identity" and rule.softness:
        return e / np.maximum(np.abs(e), rule.softness)
    return e


def confine(architecture, coefs, intercepts, bounds):
    if bounds is not None:
        least, greatest = (chain(*layers_of(architecture, side)) for side in bounds)
        for weights, low, high in zip(coefs + intercepts, least, greatest, strict=True):
            np.clip(weights, low, high, out=weights)


def train(members, index, X, Y, rule, rates, sparse=None, visits=1):
    """One member's coefs, intercepts, and MSE and VSE by epoch.

    `sparse` is a dense array, and `visits` is how often a pack comes to each row in an epoch.
    """
    shape, seed = members.architecture, members.seeds[index]
    sparse = np.zeros((len(X), 0)) if sparse is None else sparse[:, : shape.n_sparse]
    coefs, intercepts = layers_of(shape, members.weights[index])
    mse, vse = [], []
    for epoch, rate in enumerate(rates):
        order = epoch_order(seed, epoch, members.counts[index])
        if members.pack_seed is not None:
            order = epoch_order(members.pack_seed, epoch, visits * np.ones(len(X), int))
        noise = np.zeros((len(order), X.shape[1]))
        if rule.sigma is not None:
            draws = epoch_noise(seed, epoch, len(order), rule.noise_sources)
            noise[:, : shape.n_dense] = rule.sigma * draws
        kept = epoch_categories(seed, epoch, len(order), shape.n_categorical, rule.category_dropout)
        keys = ROUNDING_KEYS - np.arange(shape.n_outputs)
        chances = epoch_uniforms(seed, epoch, len(order), keys)
        masks = epoch_masks(seed, epoch, len(order), shape.layer_sizes[0], rule.unit_dropout)
        squares, thinning = [], Thinning(seed, epoch, rule.thinning)
        factors = epoch_entries(seed, epoch, len(order), shape.n_sparse, rule.category_dropout)
        steps = zip(order, noise, kept, chances, masks, factors * sparse[order], strict=True)
        for row, eta, categories, chance, mask, entries in steps:
            if not members.counts[index, row]:
                continue
            if squares and len(squares) % rule.snapshot_steps == 0:
                confine(shape, coefs, intercepts, rule.bounds)
            x = np.append(expand(shape, X[row])[0], sparse[row])
            clean = forward(shape, coefs, intercepts, x)[0]
            x, terms = expand(shape, X[row] + eta, categories)
            noisy, inputs, slopes = forward(shape, coefs, intercepts, np.append(x, entries), mask)
            e = Y[row] - (rule.lam * noisy + (1 - rule.lam) * clean)
            squares.append(e**2)
            bracket = 1 + 2 * rule.nu * (e**2 - mse[-1]) if mse else 1
            delta = descent(shape.output, rule, e, noisy) * bracket
            delta = np.clip(delta, -(rule.clip or np.inf), rule.clip or np.inf)
            factor = thinning(np.abs(delta).max())
            if np.abs(delta).max() < rule.negligible:
                continue
            raised = np.sign(delta) * rule.least_step * (chance * rule.least_step < np.abs(delta))
            delta = np.where(np.abs(delta) < rule.least_step, raised, delta) * factor
            step = rate * (1 if shape.output in ("softmax", "exp") else 2) / max(1, rule.lam)
            top = inputs[-1] if slopes else x
            delta *= step / (1 + rule.damping * step * (1 + top @ top))
            changes = entries * members.sparse_rates[index]
            changes /= max(changes @ entries / (rule.sparse_limit or np.inf), 1)
            inputs[0] = np.append(x * members.term_rates[index, terms], changes)
            for depth in reversed(range(len(coefs))):
                below = coefs[depth] @ delta * slopes[depth - 1] if depth else None
                coefs[depth] += np.outer(inputs[depth], delta)
                intercepts[depth] += delta
                delta = below
        confine(shape, coefs, intercepts, rule.bounds)
        mse.append(np.mean(squares, axis=0))
        vse.append(np.var(squares, axis=0))
    return coefs, intercepts, np.array(mse), np.array(vse)
