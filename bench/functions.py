"""Noise-free test functions on the unit cube, as used to compare surrogates of simulations."""

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt


def between(U, *ranges):
    return [low + (high - low) * u for u, (low, high) in zip(U.T, ranges, strict=True)]


def friedman1(U):
    a, b, c, d, e = U.T[:5]
    return 10 * sin(pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def circuit(U):
    resistance, omega, inductance, capacitance = between(
        U, (0, 100), (40 * pi, 560 * pi), (0, 1), (1, 11)
    )
    return resistance, omega * inductance - 1 / (omega * capacitance)


def friedman2(U):
    return np.hypot(*circuit(U))


def friedman3(U):
    resistance, reactance = circuit(U)
    return np.arctan2(reactance, resistance)


def ishigami(U):
    a, b, c = between(U, *[(-pi, pi)] * 3)
    return sin(a) * (1 + 0.1 * c**4) + 7 * sin(b) ** 2


def borehole(U):
    radius, reach, upper_flow, upper_head, lower_flow, lower_head, length, conductivity = between(
        U, (0.05, 0.15), (100, 50_000), (63_070, 115_600), (990, 1110),
        (63.1, 116), (700, 820), (1120, 1680), (9855, 12_045),
    )  # fmt: skip
    ratio = log(reach / radius)
    drag = 1 + 2 * length * upper_flow / (ratio * radius**2 * conductivity)
    return (
        2 * pi * upper_flow * (upper_head - lower_head) / ratio / (drag + upper_flow / lower_flow)
    )


def robot_arm(U):
    angles, lengths = np.cumsum(pi * U[:, :3], axis=1), U[:, 3:]
    return np.hypot((lengths * cos(angles)).sum(axis=1), (lengths * sin(angles)).sum(axis=1))


def peak(U):
    return exp(-8 * ((U - 0.4) ** 2).sum(axis=1))


def cone(U):
    return sqrt(((U - 0.5) ** 2).sum(axis=1))


# Each with its number of inputs.
FUNCTIONS = {
    friedman1: 10, friedman2: 4, friedman3: 4, ishigami: 3,
    borehole: 8, robot_arm: 6, peak: 4, cone: 5,
}  # fmt: skip


def sample(function, n_rows, seed):
    U = np.random.default_rng(seed).uniform(size=(n_rows, FUNCTIONS[function]))
    return U, function(U)
