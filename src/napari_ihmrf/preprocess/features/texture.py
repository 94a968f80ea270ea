"""Texture, as five summaries of a Gabor decomposition."""

import numpy as np
from scipy import fft, ndimage
from skimage.filters import gabor_kernel

from napari_ihmrf.arrays import Array, SiteArray
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.progress import checkpoint

# In cycles a pixel, an octave apart; and in octaves.
_FREQUENCIES, _BANDWIDTH = (0.35, 0.18, 0.09), 1.5
_ANGLES = np.arange(4) * np.pi / 4
# Wider than half of the largest kernel.
_MARGIN = 16
# Pooling takes the median of this many blocks, of this many pixels.
_WINDOW, _BLOCK = 9, 3


def gabor_energies(planes: SiteArray, frequency: float) -> SiteArray:
    """The magnitude of the response at each angle, for each of a stack of planes."""
    padded = np.pad(planes, [(0, 0), (_MARGIN,) * 2, (_MARGIN,) * 2], "symmetric")
    shape = [fft.next_fast_len(length) for length in padded.shape[1:]]
    spectrum = fft.fft2(padded, shape)
    energies = np.empty((len(_ANGLES), *planes.shape), np.float32)
    for energy, angle in zip(energies, _ANGLES, strict=True):
        checkpoint()
        kernel = zero_mean_kernel(frequency, angle)
        response = fft.ifft2(spectrum * fft.fft2(kernel, shape), overwrite_x=True)
        top, left = (_MARGIN + length // 2 for length in kernel.shape)
        np.abs(response[:, top : top + planes.shape[1], left : left + planes.shape[2]], out=energy)
    return energies


def zero_mean_kernel(frequency: float, angle: float) -> Array:
    """A plain Gabor kernel also responds to brightness."""
    kernel = gabor_kernel(frequency, angle, _BANDWIDTH, dtype=np.complex64)
    return np.asarray(kernel - np.abs(kernel) * kernel.sum() / np.abs(kernel).sum())


def texture(planes: SiteArray, executor: Executor) -> SiteArray:
    """Strength, fineness, anisotropy, and two contrasts of direction. All are logarithms."""

    def summarise(frequency: float) -> SiteArray:
        energies = gabor_energies(planes, frequency)
        strength, weakest = np.log1p(2 * energies.mean(axis=0)), np.log1p(4 * energies.min(axis=0))
        by_angle = np.log1p(2 * energies)
        return np.array([strength, strength - weakest, *(by_angle[:2] - by_angle[2:])])

    fine, middle, coarse = executor.map(summarise, _FREQUENCIES)
    return np.insert((fine + middle + coarse) / 3, 1, fine[0] - coarse[0], axis=0)


def pool(textures: SiteArray, axes: set[int]) -> SiteArray:
    """A wide median along some axes. A mean would spread the response to each edge into a band."""
    shape = textures.shape
    for axis in axes:
        starts = np.arange(0, shape[axis], _BLOCK)
        textures = ndimage.uniform_filter1d(textures, _BLOCK, axis, origin=-(_BLOCK // 2)).take(
            starts, axis
        )
    for axis in axes:
        textures = ndimage.median_filter(textures, _WINDOW, axes=(axis,))
    for axis in axes:
        blocks = np.arange(shape[axis]) // _BLOCK
        textures = ndimage.uniform_filter1d(textures.take(blocks, axis), _BLOCK, axis)
    return textures
