"""Exact algebra on polynomials in `x` and `y` of degree at most 2 in each, so that multiple roots are detected."""

import functools
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial as poly

type Polynomial = np.ndarray
"""An object array of `Fraction`. Entry `[i]` is the coefficient of `x**i`, and entry `[i, j]` that of `x**i * y**j`."""

ROUNDING_TOLERANCE = 1e-14
MAX_DENOMINATOR = 10**5


class Factorization(NamedTuple):
    """A polynomial, up to a constant, as `x_factor(x) * y_factor(y) * primitive_part(x, y)`.

    The primitive part has no factor in one variable alone, and its first nonzero coefficient is 1.
    """

    x_factor: Polynomial
    y_factor: Polynomial
    primitive_part: Polynomial


def convert_to_fraction(value: float) -> Fraction:
    """The fraction with a small denominator of which `value` is a rounding, or else the exact value."""
    approximation = Fraction(value).limit_denominator(MAX_DENOMINATOR)
    return approximation if abs(approximation - value) <= ROUNDING_TOLERANCE * abs(value) else Fraction(value)


def convert_to_floats(polynomial: Polynomial) -> np.ndarray:
    """The coefficients as floats, scaled so that the largest magnitude is 1."""
    return (polynomial / Fraction(np.abs(polynomial).max())).astype(float)


def make_zero_polynomial() -> Polynomial:
    return np.full((3, 3), Fraction(0))


def pad_coefficients(polynomial: Polynomial) -> Polynomial:
    """The same polynomial with shape (3, 3)."""
    padded = make_zero_polynomial()
    padded[: polynomial.shape[0], : polynomial.shape[1]] = polynomial
    return padded


def extract_common_factor(first: Polynomial, second: Polynomial) -> tuple[Factorization, Polynomial, Polynomial]:
    """The greatest common divisor of two polynomials with irreducible primitive parts, and the two cofactors.

    If one is the zero polynomial, the divisor is the other, and both cofactors are 1.
    """
    one = np.full((1, 1), Fraction(1))
    if not (first.any() and second.any()):
        return _factor_polynomial(first + second), one, one
    first_factors = _factor_polynomial(first)
    second_factors = _factor_polynomial(second)
    x_factor = _compute_gcd(first_factors.x_factor, second_factors.x_factor)
    y_factor = _compute_gcd(first_factors.y_factor, second_factors.y_factor)
    primitive_part = one
    if np.array_equal(first_factors.primitive_part, second_factors.primitive_part):
        primitive_part = first_factors.primitive_part
        first = pad_coefficients(np.outer(first_factors.x_factor, first_factors.y_factor))
        second = pad_coefficients(np.outer(second_factors.x_factor, second_factors.y_factor))
    return (
        Factorization(x_factor, y_factor, primitive_part),
        _divide_by_factors(first, x_factor, y_factor),
        _divide_by_factors(second, x_factor, y_factor),
    )


def compute_resultant(linear: Polynomial, quadratic: Polynomial) -> Polynomial:
    """Eliminate `y` from `a(x) + b(x) y` and `c0(x) + c1(x) y + c2(x) y²`: `c0 b² - c1 a b + c2 a²`, or `a` if `b = 0`.

    The result vanishes at the `x` of every common root.
    """
    intercept = linear[:, 0]
    slope = linear[:, 1]
    if not slope.any():
        return intercept
    products = [(slope, slope), (-intercept, slope), (intercept, intercept)]
    return np.sum([np.convolve(column, np.convolve(*pair)) for column, pair in zip(quadratic.T, products)], 0)


def find_unit_interval_roots(polynomial: Polynomial, tolerance: float = 0) -> np.ndarray:
    """The distinct roots of a univariate polynomial within `tolerance` of [0, 1]. Roots at 0 and 1 are exact."""
    polynomial = poly.polytrim(polynomial)
    if len(polynomial) == 1:
        return np.zeros(0)
    square_free = poly.polydiv(polynomial, _compute_gcd(polynomial, poly.polyder(polynomial)))[0]
    endpoints = [endpoint for endpoint in (0, 1) if poly.polyval(endpoint, square_free) == 0]
    for endpoint in endpoints:
        square_free = poly.polydiv(square_free, np.array([Fraction(-endpoint), Fraction(1)]))[0]
    roots = poly.polyroots(poly.polytrim(convert_to_floats(square_free), ROUNDING_TOLERANCE**2))
    is_inside = (abs(roots.imag) <= tolerance) & (abs(roots.real - 0.5) <= 0.5 + tolerance)
    return np.concatenate([endpoints, roots.real[is_inside]])


def _factor_polynomial(polynomial: Polynomial) -> Factorization:
    x_factor = functools.reduce(_compute_gcd, polynomial.T)
    y_factor = functools.reduce(_compute_gcd, polynomial)
    primitive_part = _divide_by_factors(polynomial, x_factor, y_factor)
    return Factorization(x_factor, y_factor, primitive_part / primitive_part[primitive_part != 0][0])


def _compute_gcd(first: Polynomial, second: Polynomial) -> Polynomial:
    """The monic greatest common divisor of two univariate polynomials, by Euclid's algorithm."""
    while second.any():
        remainder = poly.polydiv(first, second)[1]
        first = second
        second = remainder
    first = poly.polytrim(first)
    return first / Fraction(first[-1] or 1)


def _divide_by_factors(polynomial: Polynomial, x_factor: Polynomial, y_factor: Polynomial) -> Polynomial:
    return _divide_columns(_divide_columns(polynomial, x_factor).T, y_factor).T


def _divide_columns(polynomial: Polynomial, divisor: Polynomial) -> Polynomial:
    """Divide by a monic polynomial in the first variable."""
    if len(divisor) == 1:
        return polynomial
    result = np.full(polynomial.shape, Fraction(0))
    for column, result_column in zip(polynomial.T, result.T):
        quotient = poly.polydiv(column, divisor)[0]
        result_column[: len(quotient)] = quotient
    return result
