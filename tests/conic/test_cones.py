"""Projections onto cones, against Moreau's decomposition and the cones' definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from convexreg.conic.cones import Cones

COUNT = 300
EXPONENTS = np.linspace(0.05, 0.95, COUNT)
CONES = {
    "linear": Cones(4, 9),
    "second-order": Cones(soc_sizes=np.tile([1, 2, 3, 7], 30)),
    "semidefinite": Cones(psd_orders=(1, 2, 3, 6)),
    "exponential": Cones(exp_count=COUNT),
    "power": Cones(power_exponents=tuple(EXPONENTS)),
    "mixed": Cones(2, 3, np.array([3, 4]), (2, 3), 5, (0.3, 0.5)),
}


def draw_values(size, log_spread):
    rng = np.random.default_rng(0)
    return rng.normal(size=size) * np.exp(log_spread * rng.normal(size=size)) * (rng.random(size) > 0.1)


@pytest.mark.parametrize("log_spread", [0, 2])
@pytest.mark.parametrize("name", CONES)
def test_project_satisfies_moreau_decomposition(name, log_spread):
    cones = CONES[name]
    values = draw_values(cones.size, log_spread)
    primal, dual = cones.project(values), cones.project_dual(-values)
    sizes = cones.compute_block_maxima(values)
    assert (np.abs(primal - dual - values) <= 1e-5 * sizes).all()
    assert abs(primal @ dual) <= 1e-8 * values @ values


@pytest.mark.parametrize("name", CONES)
def test_project_is_idempotent(name):
    cones = CONES[name]
    for project in cones.project, cones.project_dual:
        inside = project(draw_values(cones.size, 2))
        assert (np.abs(project(inside) - inside) <= 1e-13 * cones.compute_block_maxima(inside)).all()


@pytest.mark.parametrize("name", CONES)
def test_project_dual_has_nonnegative_products_with_cone(name):
    cones, rng = CONES[name], np.random.default_rng(1)
    dual = cones.project_dual(draw_values(cones.size, 2))
    for _ in range(5):
        products = dual * cones.project(rng.normal(size=cones.size))
        starts = cones.block_sizes.cumsum() - cones.block_sizes
        assert (np.add.reduceat(products, starts) >= -1e-14 * np.add.reduceat(np.abs(products), starts)).all()


@pytest.mark.parametrize("name", ["exponential", "power"])
def test_project_dual_moves_along_normal_near_boundary(name):
    cones, values = CONES[name], np.random.default_rng(0).normal(size=3 * COUNT)
    inside = cones.project_dual(values)
    nearby = inside + 1e-9 * (values - inside)
    errors = np.abs(cones.project_dual(nearby) - inside)
    assert np.quantile(errors, 0.95) < 1e-13


def test_project_exponential_matches_definition():
    x, y, z = CONES["exponential"].project(draw_values(3 * COUNT, 2)).reshape(-1, 3).T
    assert (y >= 0).all() and (z >= 0).all() and (x[y == 0] <= 0).all()
    assert (y[y > 0] * np.exp(x[y > 0] / y[y > 0]) <= z[y > 0] * (1 + 1e-12)).all()


def test_project_power_matches_definition():
    x, y, z = CONES["power"].project(draw_values(3 * COUNT, 2)).reshape(-1, 3).T
    assert (np.abs(z) <= x**EXPONENTS * y ** (1 - EXPONENTS) * (1 + 1e-14)).all()


def test_project_semidefinite_clips_eigenvalues():
    # [[1, 2], [2, 1]] has the eigenvalues 3 and −1.
    assert_allclose(Cones(psd_orders=(2,)).project([1, 2 * 2**0.5, 1]), [1.5, 1.5 * 2**0.5, 1.5])
