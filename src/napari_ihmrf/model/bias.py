"""A smooth multiplicative field for each channel: y - z = exp(polynomial) · (x - z)."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial.legendre import legvander

from napari_ihmrf.arrays import FloatArray, IntArray, SiteArray
from napari_ihmrf.model.lattice import Lattice

MAX_DEGREE = 4
# A polynomial may run wild where no patch holds it, at the mask's tips and the box's corners.
_MAX_LOG_FIELD = 2.0


@dataclass
class BiasField:
    """The fields of all channels, in Legendre polynomials over the lattice's box."""

    lattice: Lattice
    exponents: IntArray
    """The degree along each axis of each term, by rising total degree."""
    coefficients: FloatArray
    """One row for each channel."""
    zero: FloatArray
    """The value z in each channel that the field leaves unchanged."""

    @classmethod
    def flat(cls, lattice: Lattice, zero: FloatArray) -> Self:
        """A field of 1, with at most one degree for every four voxels of an axis."""
        degrees = (range(min(MAX_DEGREE + 1, -(-length // 4))) for length in lattice.extent)
        terms = sorted((e for e in itertools.product(*degrees) if sum(e) <= MAX_DEGREE), key=sum)
        return cls(lattice, np.array(terms), np.zeros((len(zero), len(terms))), zero)

    def basis(self, sites: IntArray) -> SiteArray:
        """Each term (rows) at each of some sites (columns)."""
        terms = np.ones((len(self.exponents), len(sites)), np.float32)
        for axis, position in enumerate(self.lattice.positions(self.lattice.cells[sites])):
            terms *= self._axis_terms(axis).T[:, position][self.exponents[:, axis]]
        return terms

    def from_basis(self, basis: SiteArray) -> SiteArray:
        """The fields at the sites of a `basis`."""
        return _exponentiate(self.coefficients.astype(np.float32) @ basis)

    @cached_property
    def at_sites(self) -> SiteArray:
        """The fields at all sites, for use once the coefficients are final."""
        cells = np.zeros((len(self.zero), len(self.lattice.inside)), np.float32)
        for channel, coefficients in zip(cells, self.coefficients, strict=True):
            polynomial = np.zeros((MAX_DEGREE + 1,) * 3, np.float32)
            polynomial[tuple(self.exponents.T)] = coefficients
            for axis in range(3):
                polynomial = np.tensordot(polynomial, self._axis_terms(axis), (0, 1))
            self.lattice.interior(channel)[...] = polynomial
        return _exponentiate(cells.take(self.lattice.cells, axis=1))

    def correct(self, values: SiteArray, field: SiteArray) -> SiteArray:
        """Take the field, given at the same sites, out of values with one row for each channel."""
        zero = self.zero.astype(np.float32)[:, None]
        return (values - zero) / field + zero

    def _axis_terms(self, axis: int) -> SiteArray:
        positions = np.linspace(-1, 1, self.lattice.extent[axis], dtype=np.float32)
        return np.asarray(legvander(positions, MAX_DEGREE), np.float32)


def _exponentiate(log_field: SiteArray) -> SiteArray:
    return np.exp(np.clip(log_field, -_MAX_LOG_FIELD, _MAX_LOG_FIELD, out=log_field), out=log_field)
