"""Checks `array_quantile` against `numpy.quantile`, through the binary that CELLCUBE_BIN names.

One difference is intended. cellcube works out a rank in decimal, and numpy in floats. Where the
decimal rank lies exactly on a step of a method and the float rank misses it, as 100 × 0.07 =
7.000000000000001 does, numpy may take the neighbouring value. Those cases are held to exact
arithmetic instead.
"""

import csv
import math
import os
import subprocess
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

SEED = 7
LENGTHS = (1, 2, 3, 10, 100, 101, 251, 500, 1000)
ROUND_LEVELS = ("0", "1", "0.001", "0.01", "0.025", "0.1", "0.25", "0.5", "0.75", "0.975", "0.99")
DECIMALS = 12
HALF = Fraction(1, 2)

# The SQL is one argument, and Linux allows an argument 128 KiB.
COLUMNS_PER_QUERY = 700

CONTINUOUS = (
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "linear",
    "median_unbiased",
    "normal_unbiased",
)
# For each method with steps: its zero-based rank, and the fractional part at which it steps. Given
# a float, a rank repeats numpy's operations in numpy's order; given a Fraction, it is exact.
STEPPED = {
    "inverted_cdf": (lambda n, q: n * q - 1, 0),
    "averaged_inverted_cdf": (lambda n, q: n * q - 1, 0),
    "closest_observation": (lambda n, q: n * q - 1 - HALF, 0),
    "lower": (lambda n, q: (n - 1) * q, 0),
    "higher": (lambda n, q: (n - 1) * q, 0),
    "midpoint": (lambda n, q: (n - 1) * q, 0),
    "nearest": (lambda n, q: (n - 1) * q, HALF),
}
METHODS = (*CONTINUOUS, *STEPPED)
AVERAGING = (*CONTINUOUS, "averaged_inverted_cdf", "midpoint")


@pytest.mark.parametrize("length", LENGTHS)
def test_every_method_agrees_with_numpy_but_for_decimal_ranks(length, tmp_path):
    vectors = random_vectors(length)
    cases = [(method, level) for method in METHODS for level in levels(length)]
    found = cellcube_quantiles(vectors, cases, tmp_path)

    wrong = []
    for (method, level), answers in zip(cases, found, strict=True):
        exact = floats_miss_a_step(method, length, level)
        reference = exact_quantile if exact else numpy_quantile
        for row, (vector, answer) in enumerate(zip(vectors, answers, strict=True)):
            expected = reference(vector, level, method)
            if not agree(answer, expected, vector, method):
                wrong.append(
                    f"{method} at {level}, id {row}: {answer!r}, "
                    f"but {reference.__name__} gives {expected!r}"
                )
    assert not wrong, "\n".join([f"{len(wrong)} answers differ:", *wrong[:20]])


@pytest.mark.parametrize("method", STEPPED)
def test_exact_reference_differs_from_numpy_only_where_floats_miss_a_step(method):
    differences = 0
    for length in LENGTHS:
        vector = random_vectors(length)[0]
        for level in levels(length):
            exact = exact_quantile(vector, level, method)
            if not agree(exact, numpy_quantile(vector, level, method), vector, method):
                assert floats_miss_a_step(method, length, level), (length, level)
                differences += 1
    assert differences > 0, "no level tells a decimal rank from a float one"


def random_vectors(length):
    rng = np.random.default_rng([SEED, length])
    ascending = np.sort(rng.standard_normal(length))
    return [
        *rng.standard_normal((3, length)),
        *rng.standard_t(2, (3, length)) * 1e6,
        *rng.integers(-2, 3, (2, length)) / 4,
        rng.integers(0, length // 3 + 1, length) * -1.5,
        np.where(rng.random(length) < 0.9, 0.0, rng.standard_normal(length)),
        np.full(length, -2.5),
        ascending,
        ascending[::-1],
    ]


def levels(length):
    """Returns values of q as decimal text: round, random, and on or beside a step."""
    rng = np.random.default_rng([SEED, length, 1])
    chosen = [Decimal(level) for level in ROUND_LEVELS]
    chosen += [Decimal(int(rng.integers(10**n))).scaleb(-n) for n in range(1, DECIMALS + 1)]

    least = Decimal(1).scaleb(-DECIMALS)
    chosen += [least, 1 - least]
    grid = [Decimal(int(i)).scaleb(-4) for i in rng.permutation(np.arange(5, 10_000, 5))]
    for method in ("inverted_cdf", "closest_observation", "lower", "nearest"):
        steps = [q for q in grid if on_a_step(method, length, q)]
        missed = [q for q in steps if floats_miss_a_step(method, length, q)]
        chosen += steps[:2] + missed[:4]
        chosen += [q + nudge for q in steps[:1] for nudge in (-least, least)]
    return [f"{q.normalize():f}" for q in sorted(set(chosen))]


def on_a_step(method, length, level):
    rank, step = STEPPED[method]
    return rank(length, Fraction(level)) % 1 == step


def floats_miss_a_step(method, length, level):
    if method not in STEPPED or not on_a_step(method, length, level):
        return False
    rank, _ = STEPPED[method]
    return Fraction(rank(length, float(level))) != rank(length, Fraction(level))


def numpy_quantile(vector, level, method):
    return float(np.quantile(vector, float(level), method=method))


def exact_quantile(vector, level, method):
    rank = STEPPED[method][0](len(vector), Fraction(level))
    below, above = math.floor(rank), math.ceil(rank)
    positions = {
        "inverted_cdf": [above],
        "averaged_inverted_cdf": [above, below + 1],
        # On a step it takes the even position counting from one, which is the odd one from zero.
        "closest_observation": [below + 1 if rank != below or below % 2 == 0 else below],
        "lower": [below],
        "higher": [above],
        "midpoint": [below, above],
        "nearest": [round(rank)],
    }[method]
    values = np.sort(vector)[np.clip(positions, 0, len(vector) - 1)]
    return float(sum(map(Fraction, values)) / len(values))


def agree(found, expected, vector, method):
    """A method that picks an element must give it exactly. One that averages may round."""
    tolerance = 1e-12 * np.abs(vector).max() if method in AVERAGING else 0
    return abs(found - expected) <= tolerance


def cellcube_quantiles(vectors, cases, directory):
    """Returns, for each case, the quantile of each vector."""
    file, store = directory / "vectors.csv", directory / "store"
    lines = [f"{row},{';'.join(map(repr, vector.tolist()))}" for row, vector in enumerate(vectors)]
    file.write_text("\n".join(["id,v", *lines, ""]))
    cellcube("load", "vectors", file, "--key", "id", "--vector", "v", "--store", store)

    columns = []
    for start in range(0, len(cases), COLUMNS_PER_QUERY):
        calls = ", ".join(
            f"array_quantile(v, {level}, '{method}') AS c{number}"
            for number, (method, level) in enumerate(cases[start : start + COLUMNS_PER_QUERY])
        )
        query = f"SELECT id, {calls} FROM vectors ORDER BY id"
        output = cellcube("sql", query, "--store", store, "--format", "csv")
        _header, *rows = csv.reader(output.splitlines())
        ids, *answers = zip(*rows, strict=True)
        assert list(map(int, ids)) == list(range(len(vectors)))
        columns += [list(map(float, column)) for column in answers]
    return columns


def cellcube(*arguments):
    binary = os.environ.get("CELLCUBE_BIN")
    assert binary, "set CELLCUBE_BIN to the binary to check, such as target/debug/cellcube"
    done = subprocess.run([binary, *arguments], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"`cellcube {arguments[0]}` failed: {done.stderr}"
    return done.stdout
