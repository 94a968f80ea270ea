"""Rigid registration of one person's visits to each other, in a way that favours neither."""

from dataclasses import replace

import numpy as np
from nibabel.affines import apply_affine, from_matvec, rescale_affine
from scipy.linalg import polar

from napari_ihmrf.arrays import FloatArray
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.preprocess.coregistration import LEAST_EDGE_AGREEMENT
from napari_ihmrf.preprocess.rigid import Pair


def register_visits(first: Volume, second: Volume, guess: FloatArray) -> FloatArray | None:
    """The rigid map from the first's indices to the second's, if they show the same head.

    `guess` is an affine map that is roughly right. Each scan is registered to the other and the
    two results are averaged, so swapping the scans gives the inverse.
    """
    first, second = (
        replace(each, affine=rescale_affine(each.affine, each.shape, each.spacing))
        for each in (first, second)
    )
    guess = second.affine @ guess @ np.linalg.inv(first.affine)
    forward, backward = (
        _register(first, second, guess),
        _register(second, first, np.linalg.inv(guess).astype(float)),
    )
    if forward is None or backward is None:
        return None
    # Half of the way from one estimate to the other. They are close, so a mean is the square root.
    halfway = _rigid((np.eye(4) + np.linalg.inv(backward @ forward)) / 2, _centre(first))
    return np.asarray(np.linalg.inv(second.affine) @ forward @ halfway @ first.affine)


def _register(fixed: Volume, moving: Volume, guess: FloatArray) -> FloatArray | None:
    if (pair := Pair.of(fixed, moving)) is None:
        return None
    transform = pair.register(_rigid(guess, pair.points.mean(axis=0)))
    is_found = transform is not None and pair.edge_agreement(transform) >= LEAST_EDGE_AGREEMENT
    return transform if is_found else None


def _rigid(affine: FloatArray, centre: FloatArray) -> FloatArray:
    """The nearest rigid transform that takes `centre` to the same place."""
    rotation = polar(affine[:3, :3])[0]
    return np.asarray(from_matvec(rotation, apply_affine(affine, centre) - rotation @ centre))


def _centre(volume: Volume) -> FloatArray:
    return np.asarray(apply_affine(volume.affine, np.divide(volume.shape, 2)))
