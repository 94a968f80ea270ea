import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.linalg import cg

from napari_ihmrf.anatomy import deformation
from napari_ihmrf.anatomy.deformation import Registration
from napari_ihmrf.anatomy.fields import grid_points


@given(st.integers(0, 2**31))
def test_the_system_is_the_hessian_plus_membrane_and_bending_energies(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(2, 5, 3))
    nodes = np.indices(shape).reshape(3, -1).T
    adjacent = np.abs(nodes[:, None] - nodes).sum(axis=-1) == 1
    laplacian = np.diag(adjacent.sum(axis=1)) - adjacent
    field, forces = rng.normal(size=(2, 3, len(nodes))).astype(np.float32)
    bending = rng.random(len(nodes), np.float32)
    stiffness = 0.5 * laplacian + laplacian @ np.diag(bending) @ laplacian
    expected = field @ stiffness + forces * (forces * field).sum(axis=0)

    curvature = deformation._with_products(forces.T.copy()).T[3:].copy().reshape(6, *shape)
    found = deformation._apply(
        field.reshape(3, *shape), curvature, np.float32(0.5), bending.reshape(shape)
    )
    np.testing.assert_allclose(found.reshape(3, -1), expected, atol=1e-3)


def test_updates_find_a_smooth_displacement_from_its_forces():
    places, rng = grid_points(4.0), np.random.default_rng(0)
    true = 3 * np.sin(places[:, ::-1] / 50)
    registration = Registration.from_affine(np.eye(4)).on_grid(12.0)
    for _ in range(6):
        # Each voxel sees the displacement across one edge only, in noise of SD 1.
        edges = rng.normal(size=places.shape)
        misfit = ((true + places - registration.deform(places)) * edges).sum(axis=1)
        variance = np.mean(misfit**2) + 1
        forces = edges * ((misfit + rng.normal(size=len(places))) / variance)[:, None]
        registration = registration.updated(
            registration.force_sums(places, forces.astype("f4")), 64
        )
    assert (
        np.abs(registration.deform(places) - places - true).mean() < 0.3 < np.abs(true).mean() / 5
    )


@given(st.integers(0, 2**31))
def test_the_solver_takes_the_steps_of_scipys_conjugate_gradients(seed):
    rng = np.random.default_rng(seed)
    gradient, forces = rng.normal(size=(2, 3, 4, 5, 6)).astype(np.float32)
    curvature = forces[[0, 1, 2, 0, 0, 1]] * forces[[0, 1, 2, 1, 2, 2]]
    curvature[:3] += 0.1
    system = curvature, np.float32(0.3), rng.uniform(0, 0.1, (4, 5, 6)).astype(np.float32)
    columns = np.eye(gradient.size, dtype=np.float32).reshape(-1, *gradient.shape)
    matrix = np.array([deformation._apply(each, *system).ravel() for each in columns], float)
    diagonal = curvature[:3] + 6 * system[1] + 42 * system[2]
    expected = cg(matrix, gradient.ravel(), rtol=0, maxiter=12, M=np.diag(1 / diagonal.ravel()))[0]
    np.testing.assert_allclose(deformation._solve(gradient, *system).ravel(), expected, atol=1e-3)
    assert not deformation._solve(0 * gradient, *system).any()
