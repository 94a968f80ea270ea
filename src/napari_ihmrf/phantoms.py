"""Synthetic images whose labels are known, for trying the tool, testing it and measuring it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from napari_ihmrf.arrays import Array, BoolArray, FloatArray, LabelArray, SiteArray

Layout = Literal["shells", "blobs", "cells"]


@dataclass(frozen=True)
class Phantom:
    """An image and the truth about it.

    Attributes
    ----------
    channels : list of ndarray of float32
        One image for each channel.
    labels : ndarray of uint8, shaped like a channel
        From 1 by rising mean of the first channel, and 0 in the padding.
    fractions : ndarray of float32, shape (n_classes, *labels.shape)
        The share of each voxel that each class fills.
    means : ndarray of float64, shape (n_classes, n_channels)
        Each class's intensity, before the bias field and the noise.
    bias_field : ndarray of float32, shaped like a channel
        What the channels were multiplied by.
    """

    channels: list[SiteArray]
    labels: LabelArray
    fractions: SiteArray
    means: FloatArray
    bias_field: SiteArray

    @property
    def image(self) -> SiteArray:
        """ndarray of float32: The first channel."""
        return self.channels[0]


def make_phantom(
    shape: Sequence[int] = (48, 48, 48),
    n_classes: int = 3,
    *,
    layout: Layout = "shells",
    n_channels: int = 1,
    separation: float = 8.0,
    noise: float = 1.0,
    blur: float = 0.0,
    bias: float = 0.0,
    inequality: float = 0.0,
    seed: int = 0,
) -> Phantom:
    """Make a 2D or 3D phantom.

    Parameters
    ----------
    shape : sequence of int, default (48, 48, 48)
        The image's, in voxels.
    n_classes : int, default 3
        How many classes it holds.
    layout : {"shells", "blobs", "cells"}, default "shells"
        Nested "shells" lie in a padding of zeros, and only classes adjacent in intensity touch.
        Smooth "blobs" and straight-sided "cells" fill the image, and any two may touch.
    n_channels : int, default 1
        Further channels have the classes in another order.
    separation : float, default 8.0
        The distance between adjacent means, in their classes' SD.
    noise : float, default 1.0
        Scales the noise, but not the means. 0 gives none.
    blur : float, default 0.0
        The SD in voxels of a Gaussian blur, applied before the noise.
    bias : float, default 0.0
        The range of a smooth bias field: 0.4 runs from 0.8 to 1.2.
    inequality : float, default 0.0
        From 0, for classes of like size and SD, to 1, where sizes differ up to fourfold and SD up
        to twofold.
    seed : int, default 0
        The same seed gives the same phantom.

    Returns
    -------
    Phantom
        The channels, with their true labels, fractions, means and bias field.

    Examples
    --------
    >>> make_phantom((64, 64), 4, layout="cells").fractions.shape
    (4, 64, 64)
    """
    rng = np.random.default_rng(seed)
    sizes = 4 ** (inequality * rng.random(n_classes))
    sd = 5 * 2 ** (inequality * (rng.random(n_classes) - 0.5))
    draw = {"shells": _shells, "blobs": _blobs, "cells": _cells}[layout]
    labels = draw(_coordinates(shape), sizes / sizes.sum(), rng).astype(np.uint8)
    inside = labels > 0

    fractions = np.array([labels == label for label in range(1, n_classes + 1)], np.float32)
    fractions = ndimage.gaussian_filter(fractions, (0, *[blur] * len(shape))) * inside
    fractions /= fractions.sum(axis=0) + ~inside
    means = _means(sd, separation, n_channels, rng)
    field = smooth_field(inside, bias, rng)
    scatter = noise * np.sqrt(np.tensordot(sd**2, fractions, 1))
    channels = [
        np.tensordot(column, fractions, 1) * field + scatter * rng.standard_normal(shape)
        for column in means.T
    ]
    return Phantom([each.astype(np.float32) for each in channels], labels, fractions, means, field)


def smooth_field(mask: BoolArray, span: float, rng: np.random.Generator) -> SiteArray:
    """A field that runs from 1 - span / 2 to 1 + span / 2 in the mask, and is no polynomial."""
    coordinates = _coordinates(mask.shape)
    waves = rng.normal(scale=0.9, size=(3, mask.ndim))
    phases = rng.uniform(0, 2 * np.pi, len(waves)).reshape(-1, *[1] * mask.ndim)
    field = np.sin(np.tensordot(waves, coordinates, 1) + phases).sum(axis=0)
    field = (field - field[mask].min()) / np.ptp(field[mask])
    return np.asarray(1 + span * (field - 0.5), np.float32)


def _coordinates(shape: Sequence[int]) -> FloatArray:
    return np.array(np.meshgrid(*(np.linspace(-1, 1, length) for length in shape), indexing="ij"))


def _means(
    sd: FloatArray, separation: float, n_channels: int, rng: np.random.Generator
) -> FloatArray:
    """A walk that always rises in the first channel, and never comes nearer than one step."""
    means = np.zeros((1, n_channels))
    while (k := len(means)) < len(sd):
        gaps = separation * (sd[k] + sd[:k]) / 2
        direction = rng.standard_normal(n_channels)
        direction[0] = abs(direction[0]) + 0.5
        mean = means[-1] + gaps[-1] * direction / np.linalg.norm(direction)
        if np.all(np.linalg.norm(mean - means[:-1], axis=1) >= gaps[:-1]):
            means = np.vstack([means, mean])
    return np.asarray(means - means.min(axis=0) + 50)


def _shells(coordinates: FloatArray, sizes: FloatArray, _: np.random.Generator) -> Array:
    # The core is wider than a shell, so that it is not far smaller.
    radii = 0.95 * (0.25 + 0.75 * np.cumsum((sizes[::-1] + sizes.mean()) / 2))
    return np.asarray(len(sizes) - np.searchsorted(radii, np.linalg.norm(coordinates, axis=0)))


def _blobs(coordinates: FloatArray, sizes: FloatArray, rng: np.random.Generator) -> Array:
    shape = coordinates.shape[1:]
    heights = ndimage.gaussian_filter(
        rng.standard_normal((len(sizes), *shape)), (0, *np.divide(shape, 10))
    )
    return _compete(heights / heights.std(), sizes)


def _cells(coordinates: FloatArray, sizes: FloatArray, rng: np.random.Generator) -> Array:
    centres = rng.uniform(-1, 1, (len(sizes), 3, len(coordinates)))
    closeness = [
        np.max(
            [np.tensordot(centre, coordinates, 1) - centre @ centre / 2 for centre in own], axis=0
        )
        for own in centres
    ]
    return _compete(5 * np.array(closeness), sizes)


def _compete(heights: FloatArray, sizes: FloatArray) -> Array:
    """Label each voxel by the highest class, with handicaps that give each its share."""
    sample, handicap = heights.reshape(len(sizes), -1)[:, ::7].T, np.zeros(len(sizes))
    for _ in range(40):
        shares = np.bincount((sample + handicap).argmax(axis=1), minlength=len(sizes)) / len(sample)
        handicap += 0.1 * np.log(sizes / (shares + 1e-3))
    return np.asarray((heights.T + handicap).T.argmax(axis=0) + 1)
