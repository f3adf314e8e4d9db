"""Fit the minimax polynomials of src/math/coefficients.rs and rewrite that file.

Needs numpy, mpmath and rustfmt. Run: python kernels-gpu/fit_polynomials.py
"""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mpmath import mp, mpf  # type: ignore[import-untyped]
from numpy.typing import NDArray

mp.prec = 300
LN2 = mp.log(2)
ROOT2 = mp.sqrt(2)
ATANH_LIMIT = ((ROOT2 - 1) / (ROOT2 + 1)) ** 2


@dataclass(frozen=True)
class Fit:
    """A function on an interval, with its degree in f32 and f64 (None: unused)."""

    name: str
    doc: str
    target: Callable[[mpf], mpf]
    interval: tuple[mpf, mpf]
    single: int | None
    double: int | None
    weight: Callable[[mpf], mpf] | None = None  # relative error by default


def exp_slope(r: mpf) -> mpf:
    return mp.expm1(r) / r


def log_slope(f: mpf) -> mpf:
    return mp.log1p(f) / f


def atanh_excess(z: mpf) -> mpf:
    return 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


FITS = [
    Fit("EXP_WIDE", "`expm1(r) / r` for `|r| <= ln 2`", exp_slope, (-LN2, LN2), 6, 12),
    Fit(
        "EXP_NARROW",
        "`expm1(r) / r` for `|r| <= ln 2 / 2`",
        exp_slope,
        (-LN2 / 2, LN2 / 2),
        5,
        10,
    ),
    Fit(
        "EXP_COARSE",
        "`expm1(r) / r` for `|r| <= ln 2 / 2`, only as good as `exp(r)` needs",
        exp_slope,
        (-LN2 / 2, LN2 / 2),
        4,
        10,
        lambda r: abs(r) / mp.exp(r),
    ),
    Fit(
        "EXP_TAIL",
        "`(expm1(r) - r) / r^2` for `|r| <= ln 2 / 2`",
        lambda r: (mp.expm1(r) - r) / r**2,
        (-LN2 / 2, LN2 / 2),
        4,
        9,
        lambda r: r**2 / mp.exp(r),
    ),
    Fit(
        "LOG_CENTRED",
        "`log1p(f) / f` for `1 + f` within a factor `sqrt 2` of 1",
        log_slope,
        (1 / ROOT2 - 1, ROOT2 - 1),
        8,
        None,
    ),
    Fit("LOG_UNIT", "`log1p(f) / f` for `0 <= f <= 1`", log_slope, (0, 1), 8, None),
    Fit(
        "ATANH_CENTRED",
        "`2 (atanh(s) - s) / s^3` in `s^2`, for `|s| <= 3 - sqrt 8`",
        atanh_excess,
        (0, ATANH_LIMIT),
        None,
        6,
        lambda z: z / 2,
    ),
    Fit(
        "ATANH_UNIT",
        "`2 (atanh(s) - s) / s^3` in `s^2`, for `|s| <= 1 / 3`",
        atanh_excess,
        (0, mpf(1) / 9),
        3,
        9,
        lambda z: z / 2,
    ),
    Fit(
        "ATANH_TAIL",
        "`(atanh(s) - s - s^3 / 3) / s^5` in `s^2`, for `|s| <= 3 - sqrt 8`",
        lambda z: (atanh_excess(z) / 2 - mpf(1) / 3) / z,
        (0, ATANH_LIMIT),
        2,
        6,
        lambda z: z**2,
    ),
    Fit(
        "SINE",
        "`sin(pi v) / v` in `v^2`, for `|v| <= 1 / 2`",
        lambda z: mp.sinpi(mp.sqrt(z)) / mp.sqrt(z),
        (0, mpf(1) / 4),
        4,
        8,
    ),
]


def minimax(
    basis: NDArray[np.float64], values: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Minimise max |basis @ c - values| by Lawson's reweighted least squares."""
    norms = np.linalg.norm(basis, axis=0)
    basis = basis / norms
    weights = np.ones(len(values))
    for _ in range(200):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis * root[:, None], values * root)[0]
        weights *= np.abs(basis @ solution - values)
        weights = weights / weights.max() + 1e-12
    return np.asarray(solution / norms)


def solve(
    fit: Fit, degree: int, rounded: Callable[[float], float]
) -> tuple[list[float], float]:
    """Round one coefficient at a time, refitting the rest to absorb the rounding."""
    low, high = fit.interval
    count = 400
    nodes = (mp.cospi(mpf(2 * i + 1) / (2 * count)) for i in range(count))
    points = [(low + high + (high - low) * node) / 2 for node in nodes]
    targets = [fit.target(x) for x in points]
    weights = [fit.weight(x) if fit.weight else 1 / t for x, t in zip(points, targets)]
    powers = range(degree + 1)
    basis = np.array(
        [[float(w * x**k) for k in powers] for x, w in zip(points, weights)]
    )
    coefficients = [mpf(0)] * (degree + 1)

    def residual() -> NDArray[np.float64]:
        values = (mp.polyval(coefficients[::-1], x) for x in points)
        return np.array(
            [float(w * (t - v)) for w, t, v in zip(weights, targets, values)]
        )

    # The constant term is the limit at 0, so that tiny arguments give exact results.
    coefficients[0] = mpf(rounded(float(fit.target(mpf(2) ** -70))))
    for k in powers[1:]:
        for _ in range(2):
            for j, step in enumerate(minimax(basis[:, k:], residual()), k):
                coefficients[j] += step
        coefficients[k] = mpf(rounded(float(coefficients[k])))
    return [float(c) for c in coefficients], float(np.abs(residual()).max())


def declare(fit: Fit) -> str:
    """The Rust constant for one fit."""
    lists, errors = [], []
    for degree, kind in ((fit.single, np.float32), (fit.double, np.float64)):
        if degree is None:
            lists.append("[]")
            continue
        values, error = solve(fit, degree, lambda c, kind=kind: float(kind(c)))  # type: ignore[misc]
        lists.append(f"[{', '.join(str(kind(c)) for c in values)}]")
        errors.append(f"{error:.1e}")
    sizes = ", ".join(str(0 if d is None else d + 1) for d in (fit.single, fit.double))
    return (
        f"/// {fit.doc}. Error {' and '.join(errors)}.\n"
        f"pub(crate) const {fit.name}: Polynomial<{sizes}> = "
        f"Polynomial {{ single: {lists[0]}, double: {lists[1]} }};\n"
    )


def main() -> None:
    path = Path(__file__).parent / "src/math/coefficients.rs"
    header = (
        "//! Minimax polynomials, written by `fit_polynomials.py`.\n"
        "#![allow(clippy::approx_constant)]\n\n"
        "use super::polynomial::Polynomial;\n"
    )
    path.write_text("\n".join([header, *map(declare, FITS)]))
    subprocess.run(["rustfmt", "--edition=2024", path], check=True)


if __name__ == "__main__":
    main()
