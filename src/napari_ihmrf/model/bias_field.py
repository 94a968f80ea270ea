"""The bias field, smooth and multiplicative, in each channel: y - z = exp(polynomial) · (x - z)."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial.legendre import legvander

from napari_ihmrf.arrays import FloatArray, IntArray, SiteArray
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.sites.lattice import Lattice, Quarter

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
        for axis, position in enumerate(self.lattice.positions(self.lattice.cells_of(sites))):
            terms *= self._axis_terms[axis].T[:, position][self.exponents[:, axis]]
        return terms

    def from_basis(self, basis: SiteArray) -> SiteArray:
        """The fields at the sites of a `basis`."""
        return _exponentiate(self.coefficients.astype(np.float32) @ basis)

    def at(self, block: tuple[slice, ...]) -> SiteArray:
        """The fields, along a first axis, at the voxels `image[block]` of the lattice's bounds."""
        logs = np.array(list(self._log_fields(self.lattice.box_slices(block))))
        shape = [part.stop - part.start for part in reversed(block)]
        return np.moveaxis(_exponentiate(logs).reshape(-1, *shape).T, -1, 0)

    def at_sites(self, executor: Executor) -> SiteArray:
        """The fields at all sites."""
        fields = np.empty((len(self.zero), len(self.lattice)), np.float32)
        inside = self.lattice.box(self.lattice.inside)

        def fill(quarter: Quarter) -> None:
            logs = self._log_fields((*quarter.rows, slice(None)))
            for field, log_field in zip(fields, logs, strict=True):
                field[quarter.sites] = _exponentiate(log_field[inside[quarter.rows]])

        executor.map(fill, self.lattice.quarters)
        return fields

    def correct(
        self, values: SiteArray, field: SiteArray, out: SiteArray | None = None
    ) -> SiteArray:
        """Take the field, given at the same sites, out of values with one row for each channel."""
        zero = self.zero.astype(np.float32)[:, None]
        out = np.subtract(values, zero, out=out)
        out /= field
        out += zero
        return out

    def _log_fields(self, part: tuple[slice, ...]) -> Iterator[SiteArray]:
        """Each channel's polynomial over a part of the lattice's box, one axis at a time."""
        for coefficients in self.coefficients:
            polynomial = np.zeros((MAX_DEGREE + 1,) * 3, np.float32)
            polynomial[tuple(self.exponents.T)] = coefficients
            for terms, span in zip(self._axis_terms, part, strict=True):
                polynomial = np.tensordot(polynomial, terms[span], (0, 1))
            yield polynomial

    @cached_property
    def _axis_terms(self) -> list[SiteArray]:
        places = (np.linspace(-1, 1, length, dtype=np.float32) for length in self.lattice.extent)
        return [np.asarray(legvander(each, MAX_DEGREE), np.float32) for each in places]


def _exponentiate(log_field: SiteArray) -> SiteArray:
    return np.exp(np.clip(log_field, -_MAX_LOG_FIELD, _MAX_LOG_FIELD, out=log_field), out=log_field)
