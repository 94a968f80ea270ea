"""The bias field of the atlas model: the exponential of a polynomial in the atlas's space."""

import itertools
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial.legendre import legvander

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.fields import Field, grid_points, grid_shape, sum_at_nodes
from napari_ihmrf.arrays import FloatArray, IntArray, SiteArray
from napari_ihmrf.model import hyperparameters as hyper

# The polynomial is evaluated, and its residuals are summed, at nodes this far apart.
_NODE_MM = 8.0
# Half of the brain's extent. Nothing holds a polynomial beyond it, so there it is kept level.
_RADII_MM = np.array([80, 100, 80])
_MAX_LOG_FIELD = 2.0
# For the first estimate: the voxels that a node needs, and the cost of the higher degrees.
_FEWEST_VOXELS, _START_PENALTY = 8, 0.003


class BiasField(NamedTuple):
    """The field of each channel."""

    coefficients: FloatArray
    """A row for each channel."""
    log_field: Field

    @classmethod
    def of(cls, coefficients: FloatArray) -> Self:
        """Evaluate the polynomials."""
        logs = np.clip(_basis()[0] @ coefficients.T, -_MAX_LOG_FIELD, _MAX_LOG_FIELD)
        nodes = logs.astype(np.float32).reshape(*grid_shape(_NODE_MM), -1)
        return cls(coefficients, Field(np.ascontiguousarray(nodes), _NODE_MM))

    @classmethod
    def flat(cls, n_channels: int) -> Self:
        """A field of 1."""
        return cls.of(np.zeros((n_channels, len(_basis()[1]))))

    def at(self, places: SiteArray) -> SiteArray:
        """A row for each channel, and a column for each place."""
        return np.exp(self.log_field.at(places).T, order="C")

    @classmethod
    def from_white_matter(cls, places: SiteArray, values: SiteArray) -> Self:
        """A first estimate, from voxels that the atlas takes for WM.

        It is fitted to the steps in their log intensity between adjacent nodes, and robustly. A
        lesion or a cavity then matters only at its edge, however large it is.
        """
        basis, degrees = _basis()
        nodes = np.arange(len(basis)).reshape(grid_shape(_NODE_MM))
        first, second = (
            np.concatenate([np.moveaxis(nodes, axis, 0)[part].ravel() for axis in range(3)])
            for part in (slice(None, -1), slice(1, None))
        )
        coefficients = np.zeros((len(values), len(degrees)))
        for row, channel in zip(coefficients, values, strict=True):
            is_known = np.isfinite(channel)
            logs = np.log(np.fmax(channel, 0.01)) * is_known
            sums = sum_at_nodes(places, np.column_stack([logs, is_known]), _NODE_MM).reshape(-1, 2)
            means, is_held = sums[:, 0] / np.maximum(sums[:, 1], 1), sums[:, 1] >= _FEWEST_VOXELS
            a, b = (each[is_held[first] & is_held[second]] for each in (first, second))
            design, steps = basis[b] - basis[a], means[b] - means[a]
            penalty = np.diag(_START_PENALTY * degrees**4 + 1e-9)
            for _ in range(5 * bool(len(steps))):
                residuals = steps - design @ row
                weighted = (
                    design.T / (1 + (residuals / (2 * np.median(abs(residuals)) + 1e-4)) ** 2) ** 2
                )
                row[:] = np.linalg.solve(weighted @ design + penalty, weighted @ steps)
            row[0] = -np.sum(basis[a] @ row) / max(len(a), 1)
        return cls.of(coefficients)

    def updated(self, places: SiteArray, gradients: SiteArray, curvatures: SiteArray) -> Self:
        """One Gauss-Newton step, from each voxel's derivatives in each channel's log field.

        The field's mean in the brain stays 0, since the components' means set the overall level.
        """
        basis, degrees = _basis()
        sums = sum_at_nodes(places, np.hstack([gradients, curvatures]), _NODE_MM)
        sums = sums.reshape(len(basis), 2, -1).astype(float)
        coefficients = self.coefficients.copy()
        for c, row in enumerate(coefficients):
            held = np.flatnonzero(sums[:, 1, c])
            gradient, weights = sums[held, :, c].T / sums[held, 1, c].sum()
            terms = basis.take(held, axis=0)
            mean, total = (weights @ terms)[1:], (gradient @ terms)[1:]
            terms *= np.sqrt(weights)[:, None]
            # Both are those of the terms less their means.
            gram = (terms.T @ terms)[1:, 1:] - np.outer(mean, mean)
            slope = total - gradient.sum() * mean
            strength = row[1:] @ gram @ row[1:] / hyper.BIAS_SCALE**2
            penalty = hyper.BIAS_PENALTY * (degrees[1:] / 2) ** 2 / (1 + strength**2)
            step = np.linalg.solve(gram + np.diag(penalty), slope - penalty * row[1:])
            # A little short, which averages the noise of successive samples.
            step *= 0.8
            row += np.append(-step @ mean, step)
        return self.of(coefficients)


@cache
def _basis() -> tuple[FloatArray, IntArray]:
    """Products of Legendre polynomials (columns) at the nodes (rows), and the degree of each."""
    scaled = np.clip((grid_points(_NODE_MM) - atlas.intracranial_centre()) / _RADII_MM, -1.1, 1.1)
    along = legvander(scaled, hyper.BIAS_DEGREE)
    powers = itertools.product(range(hyper.BIAS_DEGREE + 1), repeat=3)
    terms = np.array(sorted((each for each in powers if sum(each) <= hyper.BIAS_DEGREE), key=sum))
    return np.ascontiguousarray(along[:, range(3), terms].prod(axis=-1)), terms.sum(axis=1)
