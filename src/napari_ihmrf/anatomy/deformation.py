"""Deformable registration of the atlas: a displacement field, and its Gauss-Newton update.

The field's prior is a membrane energy plus a bending energy, which is lower round the ventricles
because their size varies more than that of anything else in the head.
"""

from functools import cache
from typing import NamedTuple, Self

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.atlas import AtlasClass
from napari_ihmrf.anatomy.fields import Field, grid_points, grid_shape, sum_at_nodes, transform
from napari_ihmrf.arrays import Array, FloatArray, SiteArray
from napari_ihmrf.model import hyperparameters as hyper
from napari_ihmrf.model.kernels.compiled import inner, kernel

_CONJUGATE_GRADIENT_STEPS, _SOLVED = 12, 1e-20
# Keeps the system definite where no voxel is in view.
_DAMPING = 1e-4


class Registration(NamedTuple):
    """The map φ from a scan's voxels to the atlas: φ(v) = x + u(x), where x = affine · v."""

    affine: FloatArray
    """4 × 4, from the scan's indices to the atlas's millimetres."""
    displacement: Field
    """u, in the atlas's millimetres."""

    @classmethod
    def from_affine(cls, affine: FloatArray) -> Self:
        """With no displacement."""
        return cls(affine, Field(np.zeros((2, 2, 2, 3), np.float32), 1.0))

    def place(self, indices: Array) -> SiteArray:
        """x, for rows of the scan's indices."""
        return transform(self.affine, indices)

    def deform(self, places: SiteArray) -> SiteArray:
        """φ, from x."""
        return places + self.displacement.at(places)

    def on_grid(self, spacing: float) -> Self:
        """With the displacement resampled to nodes that are this far apart."""
        values = self.displacement.at(grid_points(spacing)).reshape(*grid_shape(spacing), 3)
        return self._replace(displacement=Field(values, spacing))

    def force_sums(self, places: SiteArray, forces: SiteArray) -> SiteArray:
        """What `updated` needs of some voxels, whose log-likelihoods have these gradients in φ."""
        return sum_at_nodes(places, _with_products(forces), self.displacement.spacing)

    def updated(
        self, force_sums: SiteArray, voxel_mm3: float, stiffness: tuple[float, float] | None = None
    ) -> Self:
        """One Gauss-Newton step, in which each voxel of the sums stands for this volume.

        `stiffness` is the costs of stretching and of bending, if they are not the model's own.
        """
        stretching_cost, bending_cost = stiffness or (hyper.MEMBRANE, hyper.BENDING)
        values, spacing = self.displacement
        sums = np.ascontiguousarray(np.moveaxis(force_sums, -1, 0))
        sums *= np.float32(voxel_mm3 / spacing**3)
        curvature = sums[3:]
        curvature[:3] += _DAMPING
        membrane = np.float32(stretching_cost / spacing**2)
        bending = np.float32(bending_cost / spacing**4) * _relative_stiffness(spacing)
        present = np.ascontiguousarray(np.moveaxis(values, -1, 0))
        gradient = sums[:3] - _apply(present, 0 * curvature, membrane, bending)
        step = _solve(gradient, curvature, membrane, bending)
        values = np.ascontiguousarray(np.moveaxis(present + step, 0, -1))
        return self._replace(displacement=Field(values, spacing))


@kernel
def _with_products(forces: SiteArray) -> SiteArray:
    """Rows of x, y, z, and then xx, yy, zz, xy, xz, yz, which stand in for the Hessian."""
    rows = np.empty((len(forces), 9), np.float32)
    for i in range(len(forces)):
        x, y, z = forces[i, 0], forces[i, 1], forces[i, 2]
        for k, value in enumerate((x, y, z, x * x, y * y, z * z, x * y, x * z, y * z)):
            rows[i, k] = value
    return rows


@cache
def _relative_stiffness(spacing: float) -> SiteArray:
    priors = atlas.class_probabilities("coarse", grid_points(spacing))
    ventricles = np.minimum(3 * priors[:, AtlasClass.VENTRICLES], 1)
    nuclei = np.minimum(3 * priors[:, atlas.NUCLEI].sum(axis=1), 1) * (1 - ventricles)
    stiffness = (
        1 + (hyper.VENTRICLE_STIFFNESS - 1) * ventricles + (hyper.NUCLEI_STIFFNESS - 1) * nuclei
    )
    return np.asarray(stiffness, np.float32).reshape(grid_shape(spacing))


@kernel
def _solve(
    gradient: SiteArray, curvature: SiteArray, membrane: np.float32, bending: SiteArray
) -> SiteArray:
    """Conjugate gradients, preconditioned by the diagonal. A few steps suffice between updates.

    SciPy's would hold the GIL between its many short steps, while other updates wait to run.
    """
    step, direction, residual = np.zeros_like(gradient), np.zeros_like(gradient), gradient.copy()
    x, p, r = step.reshape(-1), direction.reshape(-1), residual.reshape(-1)
    inverse, scaled, stiffness = np.empty_like(r), np.empty_like(r), bending.reshape(-1)
    for axis in range(3):
        row, diagonal = inverse[axis * len(stiffness) :], curvature[axis].reshape(-1)
        for i in range(len(stiffness)):
            row[i] = 1 / (diagonal[i] + 6 * membrane + 42 * stiffness[i])
    size = np.float32(np.inf)
    for _ in range(_CONJUGATE_GRADIENT_STEPS):
        for i in range(len(r)):
            scaled[i] = inverse[i] * r[i]
        previous, size = size, np.dot(r, scaled)
        if size < _SOLVED:
            break
        for i in range(len(r)):
            p[i] = scaled[i] + size / previous * p[i]
        response = _apply(direction, curvature, membrane, bending).reshape(-1)
        length = size / np.dot(p, response)
        for i in range(len(r)):
            x[i] += length * p[i]
            r[i] -= length * response[i]
    return step


@kernel
def _apply(
    field: SiteArray, curvature: SiteArray, membrane: np.float32, bending: SiteArray
) -> SiteArray:
    """(H + membrane · L + L · bending · L) field, for a field of shape (3, x, y, z).

    L is the graph Laplacian of the grid. H is symmetric, and is stored as xx, yy, zz, xy, xz, yz.
    """
    out, inner_term = np.empty_like(field), np.empty_like(bending)
    vectors, blocks = field.reshape(3, -1), curvature.reshape(6, -1)
    term, weights = inner_term.reshape(-1), bending.reshape(-1)
    for axis in range(3):
        _laplacian(field[axis], inner_term)
        for i in range(len(term)):
            term[i] = weights[i] * term[i] + membrane * vectors[axis, i]
        _laplacian(inner_term, out[axis])
        result = out[axis].reshape(-1)
        for other in range(3):
            block, vector = blocks[axis if axis == other else 2 + axis + other], vectors[other]
            for i in range(len(result)):
                result[i] += block[i] * vector[i]
    return out


@inner
def _laplacian(values: SiteArray, out: SiteArray) -> None:
    """At each node, the sum of its differences from its neighbours."""
    nx, ny, nz = values.shape
    for x in range(nx):
        for y in range(ny):
            row, result = values[x, y], out[x, y]
            left, right = values[max(x - 1, 0), y], values[min(x + 1, nx - 1), y]
            back, front = values[x, max(y - 1, 0)], values[x, min(y + 1, ny - 1)]
            for z in range(nz):
                result[z] = np.float32(4) * row[z] - left[z] - right[z] - back[z] - front[z]
            for z in range(nz - 1):
                result[z] += row[z] - row[z + 1]
            for z in range(nz - 1):
                result[z + 1] += row[z + 1] - row[z]
