"""Rigid registration of two scans of any contrasts, by Mattes mutual information in SimpleITK.

A transform is a 4 × 4 matrix from the fixed scan's RAS millimetres to the moving scan's. Lengths
among the constants are in units of `Pair.resolution`, which is 2 mm for a human head.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import SimpleITK as sitk  # noqa: N813
from scipy import ndimage

from napari_ihmrf.arrays import Array, BoolArray, FloatArray
from napari_ihmrf.io.itk import on_one_thread
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.progress import checkpoint


class _Level(NamedTuple):
    """One level of the pyramid, and the gradient descent on it."""

    voxel_size: int
    n_samples: int
    n_bins: int
    first_step: float
    last_step: float
    max_steps: int


_COARSE = _Level(4, 2_000, 20, 2.0, 0.12, 80)
_MEDIUM = _Level(2, 5_000, 32, 0.5, 0.05, 40)
_FINE = _Level(1, 20_000, 32, 0.25, 0.015, 30)
_MOST_DESCENTS = 4
_RESTART_SHIFT = 10

_HEAD_RESOLUTION_MM = 2.0
# A smaller field of view, such as a mouse's, is given this many voxels along its longest side.
_VOXELS_ACROSS = 100
_FEWEST_BINNED_VOXELS = 4
# A few extreme values would otherwise squeeze all tissues into one bin of the joint histogram.
_CLIPPED_PERCENTILES = 0.5, 99.5
# Foreground is brighter than this share of the mean, which lies between air and tissue.
_FOREGROUND_LEVEL = 0.7
# Blurring the foreground by this much, and keeping what exceeds that level, bridges the skull.
_BRIDGING_SIGMA, _BRIDGING_LEVEL = 3.0, 0.35
# The interior lies deeper than this share of the greatest depth: about 18 mm in a head.
_INTERIOR_DEPTH = 0.25
# Fewer voxels with an edge in both scans can agree by chance.
_FEWEST_EDGES = 100
# ITK takes a seed of 0 to mean the clock.
_SEED = 1


@dataclass(frozen=True, eq=False)
class Pair:
    """Two scans' pyramids, and the regions of the fixed one in which they are compared."""

    resolution: float
    """The voxel size in mm of the finest level."""
    fixed: dict[_Level, Any]
    moving: dict[_Level, Any]
    outline: BoolArray
    """The foreground and a rim of air, on the medium level. For the coarse alignment."""
    interior: BoolArray
    """The foreground without the scalp, which slides, and whose fat has a chemical shift."""
    points: FloatArray
    """The positions of the interior's voxels, as rows."""

    @classmethod
    def of(cls, fixed: Volume, moving: Volume) -> Self | None:
        """Of two 3D volumes' first channels, unless one is blank and so has no position."""
        sides = np.linalg.norm(fixed.affine[:3, :3], axis=0)
        resolution = min(_HEAD_RESOLUTION_MM, (sides * fixed.shape).max() / _VOXELS_ACROSS)
        resolution = float(max(resolution, sides.min()))
        fixed_levels, moving_levels = _pyramid(fixed, resolution), _pyramid(moving, resolution)
        if not (fixed_levels and moving_levels):
            return None
        image = fixed_levels[_MEDIUM]
        foreground = _foreground(image)
        interior = _interior(foreground, np.divide(image.GetSpacing(), resolution))
        outline = ndimage.binary_dilation(foreground, iterations=1)
        points = _positions(interior, image)
        return cls(resolution, fixed_levels, moving_levels, outline, interior, points)

    def starts(self) -> Iterator[FloatArray]:
        """Transforms to search from, the likeliest first.

        The headers are the best guess within a visit, and the foregrounds' centres between visits.
        Shifts along each axis then escape a local optimum, such as scalp laid on skull.
        """
        yield np.eye(4)
        fixed, moving = (
            _positions(_foreground(image), image).mean(axis=0)
            for image in (self.fixed[_MEDIUM], self.moving[_MEDIUM])
        )
        step = _RESTART_SHIFT * self.resolution * np.eye(3)[::-1]
        for shift in moving - fixed, *step, *-step:
            transform = np.eye(4)
            transform[:3, 3] = shift
            yield transform

    def register(self, start: FloatArray) -> FloatArray | None:
        """The best transform near `start`, or `None` if the search leaves the scans apart."""
        transform = self._euler(start)
        for level in _COARSE, _MEDIUM, _FINE:
            # The optimiser's step only ever shrinks, so after a long way it may have stopped short.
            for _ in range(_MOST_DESCENTS):
                before = _matrix(transform)
                if self._descend(transform, level, level.max_steps) is None:
                    return None
                travelled = self.displacement(
                    np.linalg.solve(before, _matrix(transform)).astype(float)
                )
                if travelled < level.voxel_size * self.resolution:
                    break
        return _matrix(transform)

    def mutual_information(self, transform: FloatArray) -> float:
        """In the interior, in nats. It is 0 if the scans do not meet there."""
        # `MetricEvaluate` would take every voxel, where one step measures the search's own sample.
        return self._descend(self._euler(transform), _FINE, max_steps=1) or 0.0

    def displacement(self, transform: FloatArray) -> float:
        """The root mean square of the distance in mm by which a transform moves the interior."""
        moves = self.points @ (transform[:3, :3] - np.eye(3)).T + transform[:3, 3]
        return float(np.sqrt(np.square(moves).sum(axis=1).mean()))

    def edge_agreement(self, transform: FloatArray) -> float:
        """The mean squared cosine between the scans' gradients, where both have strong ones.

        Whatever the contrasts, it is 1 if all edges are parallel and 1/3 for unrelated images.
        Mutual information has no such fixed scale.
        """
        image = self.fixed[_MEDIUM]
        resampler = on_one_thread(sitk.ResampleImageFilter())
        resampler.SetReferenceImage(image)
        resampler.SetTransform(self._euler(transform))
        resampler.SetDefaultPixelValue(np.nan)
        gradients = np.array(
            [
                np.array(np.gradient(_values(each), *image.GetSpacing()))[:, self.interior]
                for each in (image, resampler.Execute(self.moving[_MEDIUM]))
            ],
            float,
        )
        gradients = gradients[..., np.isfinite(gradients).all(axis=(0, 1))]
        if not gradients.size:
            return 0.0
        strengths = np.square(gradients).sum(axis=1)
        # Within a tissue the gradient is only noise.
        edges = (strengths > np.median(strengths, axis=1, keepdims=True)).all(axis=0)
        if np.count_nonzero(edges) < _FEWEST_EDGES:
            return 0.0
        products = gradients[..., edges].prod(axis=0).sum(axis=0)
        return float(np.mean(products**2 / strengths[:, edges].prod(axis=0)))

    def _euler(self, matrix: FloatArray) -> Any:
        """About the interior's centre, where rotation and translation are least entangled."""
        centre = self.points.mean(axis=0)
        transform = sitk.Euler3DTransform(centre.tolist())
        transform.SetMatrix(matrix[:3, :3].ravel().tolist())
        transform.SetTranslation((matrix[:3, :3] @ centre + matrix[:3, 3] - centre).tolist())
        return transform

    def _descend(self, transform: Any, level: _Level, max_steps: int) -> float | None:
        """Improve a transform in place. Returns the mutual information before the last step."""
        checkpoint()
        fixed, region = self.fixed[level], self.interior if level is _FINE else self.outline
        method = on_one_thread(sitk.ImageRegistrationMethod())
        method.SetMetricAsMattesMutualInformation(level.n_bins)
        method.SetMetricFixedMask(_image_like(region.view(np.uint8), self.fixed[_MEDIUM]))
        method.SetMetricSamplingStrategy(method.RANDOM)
        n_voxels = region.mean() * fixed.GetNumberOfPixels()
        method.SetMetricSamplingPercentage(min(level.n_samples / n_voxels, 1.0), _SEED)
        # Gradients at the samples alone cost less than gradient images.
        method.SetMetricUseFixedImageGradientFilter(False)
        method.SetMetricUseMovingImageGradientFilter(False)
        method.SetSmoothingSigmasPerLevel([0])
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(
            level.first_step * self.resolution,
            level.last_step * self.resolution,
            max_steps,
            gradientMagnitudeTolerance=1e-12,
        )
        # A radian moves the points about as far as their radius, and ITK wants that squared.
        squared_radius = self.points.var(axis=0).sum() + self.resolution**2
        method.SetOptimizerScales([squared_radius] * 3 + [1.0] * 3)
        method.SetInitialTransform(transform, inPlace=True)
        try:
            method.Execute(fixed, self.moving[level])
        except RuntimeError:
            # ITK's only sign that the samples miss the moving scan, or that all have one value.
            return None
        return max(-float(method.GetMetricValue()), 0.0)


def _matrix(transform: Any) -> FloatArray:
    matrix = np.eye(4)
    matrix[:3, :3] = np.reshape(transform.GetMatrix(), (3, 3))
    matrix[:3, 3] = transform.TransformPoint((0, 0, 0))
    return matrix


def _pyramid(volume: Volume, resolution: float) -> dict[_Level, Any]:
    """A volume at each level, with values from 0 to 1. A blank one has no levels."""
    checkpoint()
    values = volume.channels[0].astype(np.float32, copy=False)
    if not (finite := np.isfinite(values)).all():
        values = np.where(finite, values, values[finite].min() if finite.any() else 0)
    image = sitk.GetImageFromArray(values.T)
    sides = np.linalg.norm(volume.affine[:3, :3], axis=0)
    image.SetSpacing(sides.tolist())
    image.SetDirection((volume.affine[:3, :3] / sides).ravel().tolist())
    image.SetOrigin(volume.affine[:3, 3].tolist())

    checkpoint()
    image = _binned(image, resolution)
    values = _values(image)
    low, high = np.percentile(values[::2, ::2, ::2], _CLIPPED_PERCENTILES).tolist()
    if low == high:
        return {}
    image = _image_like((values.clip(low, high) - low) / (high - low), image)
    levels = {each: _binned(image, each.voxel_size * resolution) for each in (_COARSE, _MEDIUM)}
    return levels | {_FINE: image} if np.ptp(_values(levels[_MEDIUM])) else {}


def _binned(image: Any, voxel_size: float) -> Any:
    """Averaged over blocks of about that size. Slices that are already thicker are kept."""
    # Rounded twice, so that an error in a voxel size's last digit cannot decide a tie.
    wanted = np.rint(np.round(voxel_size / np.array(image.GetSpacing()), 3))
    factors = np.minimum(wanted, np.array(image.GetSize()) // _FEWEST_BINNED_VOXELS).clip(min=1)
    binning = on_one_thread(sitk.BinShrinkImageFilter())
    binning.SetShrinkFactors(factors.astype(int).tolist())
    return binning.Execute(image)


def _foreground(image: Any) -> BoolArray:
    values = _values(image)
    return np.asarray(values > _FOREGROUND_LEVEL * values.mean())


def _interior(foreground: BoolArray, spacing: FloatArray) -> BoolArray:
    blurred = ndimage.gaussian_filter(
        foreground.astype(np.float32), _BRIDGING_SIGMA / spacing, mode="nearest"
    )
    solid = ndimage.binary_fill_holes(foreground | (blurred > _BRIDGING_LEVEL))
    if solid.all():
        return np.asarray(solid)
    depth = ndimage.distance_transform_edt(solid, spacing)
    return np.asarray(depth > _INTERIOR_DEPTH * depth.max())


def _positions(region: BoolArray, image: Any) -> FloatArray:
    axes = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    return np.asarray(np.argwhere(region) @ axes.T + image.GetOrigin())


def _values(image: Any) -> Array:
    """Indexed as the image is. SimpleITK's own arrays have their axes reversed."""
    return np.asarray(sitk.GetArrayFromImage(image).T)


def _image_like(values: Array, model: Any) -> Any:
    image = sitk.GetImageFromArray(values.T)
    image.CopyInformation(model)
    return image
