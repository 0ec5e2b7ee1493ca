"""Euclidean projections onto the second-order, semidefinite, exponential and power cones.

Each result is inside its cone, whatever the rounding or the accuracy of a root.
"""

import math

import numpy as np

from convexreg._utils.arrays import EPS, Array

BISECTION_STEPS = 80
MAX_EXPONENT = 300.0  # of x/y on the exponential cone's boundary; beyond it, a face is as near


def project_second_order(values: Array, sizes: Array) -> Array:
    """Project consecutive blocks of `sizes` entries onto {(t, x): ‖x‖ ≤ t}."""
    heads = sizes.cumsum() - sizes
    result = values.copy()
    result[heads] = 0.0
    norms = np.hypot.reduceat(result, heads)
    radii = np.clip((values[heads] + norms) / 2, 0.0, norms)
    result *= np.repeat(np.divide(radii, norms, out=np.zeros_like(norms), where=norms > 0), sizes)
    result[heads] = np.maximum(values[heads], np.hypot.reduceat(result, heads))
    return result


def project_semidefinite(values: Array, order: int) -> Array:
    """Project a symmetric matrix: its upper triangle by columns, with the off-diagonal entries times √2."""
    rows, columns = np.tril_indices(order)
    scales = np.where(rows == columns, 1.0, math.sqrt(2))
    matrix = np.zeros((order, order))
    matrix[rows, columns] = values / scales
    eigenvalues, vectors = np.linalg.eigh(matrix)
    floor = order * EPS * max(eigenvalues[-1], 0.0)  # covers the rounding of the eigenvalues
    if eigenvalues[0] >= floor:
        return values
    return ((vectors * np.maximum(eigenvalues, floor)) @ vectors.T)[rows, columns] * scales


@np.errstate(all="ignore")
def project_exponential(points: Array) -> Array:
    """Project each row of `points` onto the closure of {(x, y, z): y·exp(x/y) ≤ z, y > 0}.

    On the curved boundary the projection lies on the ray (ρ, 1, exp ρ) at the root of an increasing function
    of ρ (Friberg, "Projection onto the exponential cone: a univariate root-finding problem", 2023).
    """
    x, y, z = points.T
    low = np.maximum(np.where(x > 0, 1 - y / x, -math.inf), np.where(y < 0, x / y, -math.inf))
    high = np.minimum(np.where(x < 0, 1 - y / x, math.inf), np.where(y > 0, x / y, math.inf))
    low, high = np.clip([low, high], -MAX_EXPONENT, MAX_EXPONENT)
    for _ in range(BISECTION_STEPS):
        rho = (low + high) / 2
        is_above = ((rho - 1) * x + y) * np.exp(rho) - (x - rho * y) * np.exp(-rho) > (
            rho * (rho - 1) + 1
        ) * z
        low, high = np.where(is_above, low, rho), np.where(is_above, rho, high)
    rays = np.column_stack([rho, np.ones_like(rho), np.exp(rho)])
    on_ray = rays * np.maximum(np.vecdot(rays, points) / np.vecdot(rays, rays), 0.0)[:, None]
    on_face = np.column_stack([np.minimum(x, 0.0), np.zeros_like(y), np.maximum(z, 0.0)])
    raised = np.column_stack([x, y, np.where(y > 0, np.maximum(z, y * np.exp(x / y)), math.inf)])
    return _select_nearest(points, [raised, on_face, on_ray])


@np.errstate(all="ignore")
def project_dual_exponential(points: Array) -> Array:
    """Project each row of `points` onto the closure of {(u, v, w): −u·exp(v/u − 1) ≤ w, u < 0}."""
    moreau = points + project_exponential(-points)
    candidates = []
    for u, v, w in points.T, moreau.T:  # each is moved inside along one axis, or onto the face u = 0
        min_v = np.where((u < 0) & (w > 0), u * (1 + np.log(w / -u)), math.inf)
        min_w = np.where(u < 0, -u * np.exp(v / u - 1), math.inf)
        candidates.append(np.column_stack([u, np.maximum(v, min_v), w]))
        candidates.append(np.column_stack([u, v, np.maximum(w, min_w)]))
        candidates.append(np.column_stack([np.zeros_like(u), np.maximum(v, 0.0), np.maximum(w, 0.0)]))
    return _select_nearest(points, candidates)


@np.errstate(all="ignore")
def project_power(points: Array, exponents: Array) -> Array:
    """Project each row of `points` onto {(x, y, z): |z| ≤ x^α·y^(1 − α)}, for its α in `exponents`.

    The projection's |z| is the root of a scalar equation (Hien, "Differential properties of Euclidean
    projection onto power cone", 2015).
    """
    bases, powers, height = points[:, :2].T, np.array([exponents, 1 - exponents]), np.abs(points[:, 2])

    def compute_bases(radius: Array) -> Array:
        product = powers * radius * (height - radius)
        root = np.sqrt(bases**2 + 4 * product)
        return np.where(bases >= 0, (bases + root) / 2, 2 * product / (root - bases))

    low, high = np.zeros_like(height), height
    for _ in range(BISECTION_STEPS):
        radius = (low + high) / 2
        is_inside = (compute_bases(radius) ** powers).prod(axis=0) >= radius
        low, high = np.where(is_inside, radius, low), np.where(is_inside, high, radius)
    on_boundary = np.column_stack([*compute_bases(low), np.copysign(low, points[:, 2])])
    return _select_nearest(points, [*_list_inside_points(points, powers, 1.0), on_boundary])


@np.errstate(all="ignore")
def project_dual_power(points: Array, exponents: Array) -> Array:
    """Project each row of `points` onto {(u, v, w): |w| ≤ (u/α)^α·(v/(1 − α))^(1 − α)}."""
    powers, moreau = np.array([exponents, 1 - exponents]), points + project_power(-points, exponents)
    candidates = _list_inside_points(points, powers, powers) + _list_inside_points(moreau, powers, powers)
    return _select_nearest(points, candidates)


def _list_inside_points(points: Array, powers: Array, divisors: Array | float) -> list[Array]:
    """Return `points` moved along each axis in turn into {(x, z): |z| ≤ Π (xᵢ/divisorsᵢ)^powersᵢ}."""
    (x, y), z = (bases := np.maximum(points[:, :2].T, 0.0)), points[:, 2]
    factors = (bases / divisors) ** powers
    min_x, min_y = divisors * (np.abs(z) / factors[::-1]) ** (1 / powers)
    limit = factors.prod(axis=0)
    moved = (x, y, np.clip(z, -limit, limit)), (np.maximum(x, min_x), y, z), (x, np.maximum(y, min_y), z)
    return [np.column_stack(each) for each in moved]


def _select_nearest(points: Array, candidates: list[Array]) -> Array:
    """Return for each row the candidate nearest to `points`. Rows that are not finite are skipped."""
    best = np.zeros_like(points)  # the apex is in every cone
    for candidate in candidates:
        # The difference of the squared distances, which keeps its digits for candidates that are close.
        is_nearer = np.vecdot(candidate - best, (candidate - points) + (best - points)) < 0
        best = np.where(is_nearer[:, None], candidate, best)
    return best
