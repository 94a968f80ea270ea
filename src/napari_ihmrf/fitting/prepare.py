"""Chooses what the model observes of a subject: voxels or superpixels, and values or features."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_ihmrf.arrays import BoolArray, SiteArray
from napari_ihmrf.errors import InputError
from napari_ihmrf.memory import check_memory
from napari_ihmrf.model import intensity_hyperparameters as hyper
from napari_ihmrf.model.bias_field import BiasField
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.mean_field import mean_field_bytes
from napari_ihmrf.model.observations import Observations, observe
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.model.standardise import StandardisedImage, pooled_image, voxel_image
from napari_ihmrf.preprocess.masking import check_not_empty, finite_voxels
from napari_ihmrf.preprocess.subject import Subject
from napari_ihmrf.progress import interruptible, report
from napari_ihmrf.settings import Settings

if TYPE_CHECKING:
    from napari_ihmrf.preprocess.features.superpixels import Superpixels

# For SLIC: what brings standardised values to the range of CIELAB's lightness.
_AS_LIGHTNESS = 20
# While features are made, a voxel takes about as much memory as this many channels do.
_FEATURE_CHANNELS = 12


class ChannelBias(NamedTuple):
    """A bias field of the standardised channels, as a `Bias` of all the input's channels."""

    field: BiasField
    channels: list[int]
    """Those that the model used. The others are left as they are."""
    zero: SiteArray

    def at(self, block: tuple[slice, ...]) -> SiteArray:
        """See `Bias`."""
        used = self.field.at(block)
        if len(used) == len(self.zero):
            return used
        fields = np.ones((len(self.zero), *used.shape[1:]), np.float32)
        fields[self.channels] = used
        return fields


class Prepared(NamedTuple):
    """What the model observes, and what is needed to bring its answer back to the voxels."""

    observations: Observations
    lattice: Lattice
    superpixels: "Superpixels | None"
    """The model's sites, unless the voxels are."""
    brightness: SiteArray
    """Each voxel's corrected value in the first channel used, by which the labels are ordered."""
    bias: ChannelBias | None


def prepare(subject: Subject, settings: Settings, executor: Executor) -> Prepared:
    """Standardise the channels, take out their bias field, and make any features or superpixels."""
    report("Sampling the image", 0.2)
    mask = subject.mask
    if len(subject.channels) > 1:
        mask = mask & finite_voxels(subject.channels)
    check_not_empty(mask)
    lattice = make_lattice(mask, subject, settings)
    from_image = _from_features if settings.features else _from_values
    prepared = from_image(
        voxel_image(lattice, subject.channels, executor), subject, settings, executor
    )
    if not subject.priors:
        return prepared
    priors = np.array([lattice.to_sites(each) for each in subject.priors], np.float32)
    if prepared.superpixels:
        priors = prepared.superpixels.means(priors).astype(np.float32)
    return prepared._replace(observations=replace(prepared.observations, priors=priors))


def _from_values(
    image: StandardisedImage[Lattice], subject: Subject, settings: Settings, executor: Executor
) -> Prepared:
    lattice, voxels, bias = image.graph, observe(image, settings, executor), None
    if voxels.bias:
        zero = np.zeros(len(subject.channels), np.float32)
        zero[image.channels] = (voxels.bias.zero - image.zero) * image.scale
        bias = ChannelBias(voxels.bias, image.channels, zero)
    if not settings.superpixels:
        return Prepared(voxels, lattice, None, voxels.values[0], bias)

    colours = _AS_LIGHTNESS * np.array([lattice.to_box(row) for row in voxels.values])
    superpixels = _superpixels(lattice, colours, settings.superpixels)
    means = superpixels.means(voxels.values)
    variances = superpixels.means((voxels.values - means[:, superpixels.sites]) ** 2)
    noise = np.sqrt(np.median(variances, axis=1)) * image.scale
    means = means * image.scale[:, None] + image.centre[:, None]
    pooled = observe(pooled_image(superpixels, means, noise), settings, executor)
    pooled = replace(pooled, channels=[image.channels[c] for c in pooled.channels])
    return Prepared(pooled, lattice, superpixels, voxels.values[0], bias)


def _from_features(
    image: StandardisedImage[Lattice], subject: Subject, settings: Settings, executor: Executor
) -> Prepared:
    report("Measuring colour and texture", 0.3)
    # scikit-image is slow to import.
    from napari_ihmrf.preprocess.features.describe import Description

    lattice, superpixels = image.graph, None
    description = interruptible(
        partial(Description, lattice, subject.channels, executor, is_rgb=subject.is_rgb)
    )
    if settings.superpixels:
        superpixels = _superpixels(lattice, description.colours, settings.superpixels)
    features = interruptible(
        partial(description.of, superpixels) if superpixels else description.at_voxels
    )
    standardised = StandardisedImage(superpixels or lattice, list(features), are_features=True)
    observations = replace(observe(standardised, settings, executor), channels=[])
    return Prepared(observations, lattice, superpixels, image.at_sites()[0], None)


def _superpixels(lattice: Lattice, colours: SiteArray, count: int) -> "Superpixels":
    report("Making superpixels", 0.4)
    from napari_ihmrf.preprocess.features.superpixels import Superpixels

    return interruptible(partial(Superpixels, lattice, colours, count))


def make_lattice(mask: BoolArray, subject: Subject, settings: Settings) -> Lattice:
    """The mask's, unless it cannot have the neighbours asked for, or would not fit in memory."""
    falloff = hyper.FALLOFF if settings.model == "tissue" else 0.0
    lattice = Lattice(mask, subject.grid.spacing, settings.connectivity, falloff)
    if settings.connectivity in (4, 8) and lattice.extent.min() > 1:
        raise InputError(
            f"connectivity {settings.connectivity} is for 2D images. Choose 6, 18 or 26."
        )
    if settings.connectivity in (6, 18, 26) and mask.ndim == 2:
        raise InputError(f"connectivity {settings.connectivity} is for 3D images. Choose 4 or 8.")
    # The tissue model's count is not known yet, so `MeanField` checks again.
    fewest = 1 if settings.model == "tissue" else settings.truncation
    n_bytes = mean_field_bytes(
        lattice, 1 if settings.superpixels else settings.n_segments or fewest
    )
    n_channels = len(subject.channels) + _FEATURE_CHANNELS * bool(settings.features)
    n_bytes += n_channels * (4 * len(lattice.inside) + 12 * len(lattice))
    check_memory(n_bytes, "Segmenting this image", "Give a smaller mask, or downsample it.")
    return lattice
