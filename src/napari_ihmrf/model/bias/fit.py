"""Fits a bias field to the flattest patches of an image, where anatomy varies least."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from napari_ihmrf.arrays import Array, FloatArray, IntArray
from napari_ihmrf.model import intensity_hyperparameters as hyper
from napari_ihmrf.model.bias_field import MAX_DEGREE, BiasField
from napari_ihmrf.model.count.histogram import VoxelSample, make_histogram, resample
from napari_ihmrf.model.count.mixture import Mixture
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.model.standardise import SPREAD, StandardisedImage

_SITES = 5000
# Patches are paired within the cells of these grids in turn, given as cells along each axis.
_PAIR_GRIDS = (12, 5, 2.5)
_PAIR_ITERATIONS = 3
_CLASS_ITERATIONS = 8


class BiasFit:
    """The state of the estimation of a bias field."""

    def __init__(
        self, image: StandardisedImage[Lattice], patches: VoxelSample, min_degree: int
    ) -> None:
        lattice = image.graph
        kept, weights = resample(patches.weights**hyper.BIAS_FLATNESS, _SITES)
        sites, values = patches.sites[kept], patches.values[:, kept]
        self._patches = patches._replace(
            sites=sites, values=values, weights=weights.astype(np.float32)
        )
        self._min_degree = min_degree
        self._positions = lattice.positions(lattice.cells_of(sites)) / lattice.extent[:, None]
        self._blocks = self._grid_cells(6 if lattice.extent.min() > 1 else 10)
        # Negative values show that the zero point has been moved, as z-scoring does. If the
        # background moved with it, it is still to be found there.
        self._lowest = np.quantile(patches.values, 0.001, axis=1).astype(float)
        zero = np.fmin(image.zero, np.where(self._lowest < image.zero, image.background, np.nan))
        self._zero_unknown = self._lowest < zero - SPREAD / 20
        zero = np.where(self._zero_unknown, self._lowest - SPREAD / 2, zero)
        self.field = BiasField.flat(lattice, zero)
        self._basis = self.field.basis(sites)

    def corrected(self) -> VoxelSample:
        """The patches, with the present field taken out."""
        values = self.field.correct(self._patches.values, self.field.from_basis(self._basis))
        return self._patches._replace(values=values, surroundings=values)

    def started_from_pairs(self, rng: np.random.Generator) -> Self:
        """A copy fitted without classes: two flat patches that are alike are probably one tissue.

        Near pairs come first, because a field cannot make them differ as much as two classes do.
        """
        fit = copy.copy(self)
        fit.field = replace(
            self.field, coefficients=0 * self.field.coefficients, zero=self.field.zero.copy()
        )
        fit._fit_to_pairs(rng.permutation(len(self._patches.sites)))
        return fit

    def refine(self, mixture: Mixture) -> Iterator[None]:
        """Alternate between the classes and the field that brings pure patches nearest to them."""
        patches = self.corrected()
        for _ in range(_CLASS_ITERATIONS):
            mixture.points = make_histogram(patches).points
            pure = mixture.fit(5, 0.0).pure_responsibilities(patches.values)
            label, purity = pure.argmax(axis=0), pure.max(axis=0) * patches.weights + 1e-9
            members = (label == np.arange(len(mixture))[:, None]) * purity
            members /= members.sum(axis=1, keepdims=True) + 1e-9
            # Centring within classes leaves their means free.
            design = self._basis - (self._basis @ members.T).take(label, axis=1)
            level = (patches.values @ members.T)[:, label]
            variance = np.diagonal(mixture.classes.covariance, axis1=1, axis2=2).T[:, label]
            for c, residual in enumerate(patches.values - level):
                self._step(c, design, residual, level[c], purity / variance[c], self._blocks)
            before, patches = patches, self.corrected()
            # The means follow the field, or a narrow class would lose its sites.
            mixture.classes.mean[:] += members @ (patches.values - before.values).T
            if not self.field.coefficients.any():
                return
            yield

    def _fit_to_pairs(self, shuffled: IntArray) -> None:
        tolerance = None
        for grid in _PAIR_GRIDS:
            a, b = self._pairs(grid, shuffled)
            if len(a) < 4 * len(self._basis):
                continue
            design = self._basis.take(a, axis=1) - self._basis.take(b, axis=1)
            weights = np.sqrt(self._patches.weights[a] * self._patches.weights[b])
            for _ in range(_PAIR_ITERATIONS):
                values = self.corrected().values
                difference = values[:, a] - values[:, b]
                if tolerance is None or grid == _PAIR_GRIDS[0]:
                    # The SD of the differences within a tissue, read from the smallest 30%.
                    tolerance = np.quantile(np.abs(difference), 0.3, axis=1) / 0.385
                    tolerance = (tolerance + self._patches.step / 4)[:, None]
                alike = weights / (1 + np.square(difference / tolerance).mean(axis=0) / 2) ** 3
                for c, level in enumerate((values[:, a] + values[:, b]) / 2):
                    # Reweighting shortens each step, so it is lengthened again.
                    self._step(c, design, 1.5 * difference[c], level, alike, self._blocks[a])

    def _pairs(self, grid: float, shuffled: IntArray) -> tuple[IntArray, IntArray]:
        cell, values = self._grid_cells(grid), self._patches.values
        order = shuffled[np.argsort(cell[shuffled], kind="stable")]
        a, b = order[1:], order[:-1]
        distance = np.linalg.norm(self._positions[:, a] - self._positions[:, b], axis=0)
        level = (values[:, a] + values[:, b]) / 2 - self.field.zero[:, None]
        reach = hyper.BIAS_STEEPEST * distance * level + 3 * self._patches.step[:, None]
        kept = (cell[a] == cell[b]) & (np.abs(values[:, a] - values[:, b]) <= reach).all(axis=0)
        return a[kept], b[kept]

    def _grid_cells(self, per_axis: float) -> IntArray:
        indices = tuple((self._positions * per_axis).astype(int))
        return np.asarray(np.ravel_multi_index(indices, (int(np.ceil(per_axis)),) * 3))

    def _step(
        self, c: int, design: Array, residual: Array, level: Array, weights: Array, blocks: IntArray
    ) -> None:
        """One Gauss-Newton step for channel c, where residual ≈ (level - z) · step @ design."""
        coefficients, zero, design = self.field.coefficients[c], self.field.zero, design[1:]
        log_field = coefficients[1:].astype(np.float32) @ design
        shift = residual + log_field * (level - zero[c])
        if self._zero_unknown[c] and log_field.any():
            zero[c] = _zero_point(log_field, shift, level, weights, self._lowest[c])
        design = design * (level - zero[c]).astype(np.float32)
        degrees = self.field.exponents[1:].sum(axis=1)
        coefficients[1:] = _simplest_fit(design, shift, weights, blocks, degrees, self._min_degree)
        coefficients[0] = -coefficients[1:] @ self._basis[1:].mean(axis=1)


def _zero_point(shape: Array, shift: Array, level: Array, weights: Array, lowest: float) -> float:
    """The value, at or below the lowest, that a field of this shape would leave unchanged."""
    root = np.sqrt(weights)
    design = np.transpose([shape * root, shape * root * (level - lowest)])
    at_lowest, slope = np.linalg.lstsq(design, shift * root)[0]
    depth = at_lowest / slope if slope > 0 else np.inf
    return float(lowest - np.clip(depth, 0, 10 * SPREAD))


def _simplest_fit(
    design: Array,
    target: Array,
    weights: Array,
    blocks: IntArray,
    degrees: IntArray,
    min_degree: int,
) -> FloatArray:
    """Ridge regression, up to the degree whose terms still gain more than their penalty.

    Anatomy leaves residuals that are correlated over centimetres, so their variance is measured on
    the sums over blocks of the image, and not site by site.
    """
    weighted = design * weights.astype(np.float32)
    gram, moments = (weighted @ design.T).astype(float), weighted @ target.astype(np.float32)
    gram += (1e-5 * np.trace(gram) / max(len(gram), 1) + 1e-12) * np.eye(len(gram))
    factor = np.linalg.cholesky(gram)
    scores = np.linalg.solve(factor, moments)
    residual = target - np.linalg.solve(factor.T, scores).astype(np.float32) @ design
    block_weights = np.bincount(blocks, weights)
    n_blocks = block_weights.sum() ** 2 / np.square(block_weights).sum()
    variance = np.square(np.bincount(blocks, weights * residual)).sum() / block_weights.sum()
    # The fit has used up some of the blocks' freedom.
    variance *= 1 + len(gram) / n_blocks

    evidence = np.cumsum(
        np.bincount(degrees, scores**2 / 2 - hyper.BIAS_PENALTY * variance, MAX_DEGREE + 1)
    )
    kept = degrees <= min_degree + np.argmax(evidence[min_degree:])
    gram += variance * np.diag(np.square(degrees / hyper.BIAS_PRIOR_SD))
    coefficients = np.zeros(len(gram))
    coefficients[kept] = np.linalg.solve(gram[np.ix_(kept, kept)], moments[kept])
    return coefficients
