"""What makes files small: coded arrays, rounded weights, and random features from a seed."""

import hashlib
import io
import json
import zipfile
import zlib
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from reference import splitmix

import vmse
from vmse._storage._palette import decode, encode
from vmse._training import _rounding
from vmse._training._spectrum import Spectrum


def saved(model):
    file = io.BytesIO()
    vmse.save(model, file)
    return file.getvalue()


@given(
    st.sampled_from(["f4", "f8"]),
    st.lists(st.floats(width=32), min_size=1, max_size=20),
    st.floats(0, 0.5),
    st.integers(0, 99),
)
def test_a_coded_array_comes_back_bit_for_bit(dtype, common, share_of_others, seed):
    rng = np.random.default_rng(seed)
    array = rng.choice([*common, 0.0, -0.0], (3, 7, 100)).astype(dtype)
    is_other = rng.random(array.shape) < share_of_others
    array[is_other] = rng.normal(size=is_other.sum())
    decoded = decode(encode(array))
    assert (decoded.shape, decoded.dtype) == (array.shape, array.dtype)
    assert decoded.tobytes() == array.tobytes()


def test_a_number_takes_about_its_entropy_and_at_least_a_bit():
    rng = np.random.default_rng(0)
    assert encode(rng.normal(size=10_000)) is None
    assert 4 <= 8 * encode(rng.integers(16, size=10**5) / 7).codes.size / 10**5 < 4.15
    assert 1 <= 8 * encode(np.zeros(10**5)).codes.size / 10**5 < 1.05


def test_codes_that_are_damaged_or_claim_too_much_are_refused():
    coded = encode(np.append(np.arange(2000) % 5, np.arange(500) / 7))
    bomb = np.frombuffer(zlib.compress(bytes(10**7)), np.uint8)
    for changes in [
        {"shape": (10**7,), "codes": bomb, "others": coded.others[:0]},
        {"codes": bomb},
        {"shape": (2499,)},
        {"shape": (-1, -2500)},
        {"codes": coded.codes[:-3]},
        {"palette": coded.palette[1:]},
        {"palette": coded.palette.astype("f4")},
        {"others": coded.others[1:]},
    ]:
        with pytest.raises(ValueError, match="coded array"):
            decode(coded._replace(**changes))


def small_spectrum(n_picks):
    return Spectrum(
        seed=2**63 + 5,
        n_features=300,
        quantiles=np.arange(-150, 150, dtype=np.int16) * 217,
        mix=np.array([[32767, -5, 0], [7, 11, -30000], [0, 0, 1]], np.int16),
        gains=np.array([1e-9, 1 / 3, 7.0]),
        scales=np.arange(1, 257) / 10,
        chances=np.array([[0.2, 0.5, 1.0], [0.1, 0.2, 0.3]])[:n_picks],
    )


@pytest.mark.parametrize("n_picks", [0, 2])
def test_frequencies_are_as_the_format_defines_them_in_pythons_own_integers(n_picks):
    own, n = small_spectrum(n_picks), 300
    bits = [[splitmix(own.seed, row * n + f) for f in range(n)] for row in range(4 + n_picks)]
    draws = [
        [q for _, q in sorted(zip([b % 2**48 for b in row], own.quantiles.tolist(), strict=True))]
        for row in bits[:3]
    ]
    phases, *picks = ([float(Fraction(b >> 11, 2**53)) for b in row] for row in bits[3:])
    for f, found in enumerate(own.frequencies().T):
        picked = {sum(row <= pick[f]) for row, pick in zip(own.chances, picks, strict=True)}
        kept = [draws[c][f] * (c in picked or not picks) for c in range(3)]
        sums = [sum(a * b for a, b in zip(row, kept, strict=True)) for row in own.mix.tolist()]
        scale = own.scales[(2 * f + 1) * 256 // (2 * n)]
        assert found.tolist() == [*(sums * own.gains * scale), phases[f]]


def test_a_seed_gives_the_same_frequencies_for_ever():
    data = small_spectrum(2).frequencies().astype("<f8").tobytes()
    assert hashlib.sha256(data).hexdigest()[:16] == "1aa112de1cd919d2"


@pytest.fixture(scope="module")
def surrogate():
    X = np.random.default_rng(0).random((1100, 3))
    y = np.sin(3 * X[:, 0]) * X[:, 1] + X[:, 2] ** 2
    return vmse.VMSERegressor(random_state=0).fit(X[:100], y[:100]), X[100:], y[100:]


def test_a_surrogate_keeps_its_digits_and_its_file_holds_no_frequencies(surrogate):
    model, X, y = surrogate
    data = saved(model)
    predictions = vmse.load(io.BytesIO(data)).predict(X)
    assert_array_equal(predictions, model.predict(X))
    assert np.median(abs(predictions - y)) < 1e-4
    assert b'"frequencies": ["spectrum"' in data


def test_a_small_file_cannot_ask_for_a_vast_spectrum(surrogate):
    with zipfile.ZipFile(io.BytesIO(saved(surrogate[0]))) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}

    def enlarged(fields):
        return fields | {"n_features": 10**9} if "n_features" in fields else fields

    entries["model.json"] = json.dumps(json.loads(entries["model.json"], object_hook=enlarged))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    with pytest.raises(ValueError, match="more random features"):
        vmse.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("kind", [vmse.VMSERegressor, vmse.VMSEClassifier])
def test_rounding_shrinks_a_file_and_hardly_moves_a_prediction(kind, monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2000, 12))).assign(shop=rng.integers(99, size=2000))
    X["shop"] = X.shop.astype("category")
    y = np.sin(3 * X[0]) + X[1] * X[2] + X.shop.cat.codes % 3 + X.iloc[:, :12].sum(axis=1) / 3
    y = y + rng.normal(size=2000) / 2
    y = y if kind is vmse.VMSERegressor else y > 1

    def fit():
        model = kind("fast", random_state=0).fit(X[:1500], y[:1500])
        predict = getattr(model, "predict_proba", model.predict)
        return len(saved(model)), predict(X[1500:]).reshape(500, -1)[:, -1]

    size, predictions = fit()
    monkeypatch.setattr(_rounding, "LEAST_WEIGHTS", 10**9)
    full_size, exact = fit()
    assert size < full_size / 2
    assert 0 < abs(predictions - exact).mean() < 0.01 * abs(exact - y[1500:]).mean()
