"""Gives one person's visits the same noise, for labelling.

The estimate of a partial volume is not linear in the intensity, so noise biases it: a scan that is
a fifth noisier has 0.1% less brain. Once the visits are equally noisy, that bias is the same in
each, and cancels in their change. Only the model sees the added noise. No image that is shown or
saved has it.
"""

from collections.abc import Sequence

import numpy as np

from napari_ihmrf.arrays import FloatArray
from napari_ihmrf.atlas_model.loop import HeadFit
from napari_ihmrf.atlas_model.tied_intensities import contrast_scales


def with_matched_noise(heads: Sequence[HeadFit], seed: int) -> list[HeadFit]:
    """Each channel gets as much noise, against its contrast, as it has in the noisiest visit."""
    squared_scales, rng = contrast_scales(heads) ** 2, np.random.default_rng(seed)
    variances = np.array([np.diag(head.model.components.noise_covariance) for head in heads])
    relative = variances / squared_scales
    lacking = (relative.max(axis=0) - relative) * squared_scales
    return [_with_noise(head, each, rng) for head, each in zip(heads, lacking, strict=True)]


def _with_noise(head: HeadFit, variances: FloatArray, rng: np.random.Generator) -> HeadFit:
    scan, components = head.scan, head.model.components
    channels = list(scan.channels)
    for c in np.flatnonzero(variances):
        noise = rng.standard_normal(channels[c].shape[::-1], np.float32).T
        # The model knows padding and saturation by their exact values.
        noise *= (channels[c] != scan.padding[c]) & (channels[c] != scan.ceiling[c])
        channels[c] = channels[c] + noise * np.float32(np.sqrt(variances[c]) * scan.scale[c])
    covariance = components.gaussians.covariance + np.diag(variances)
    components = components._replace(gaussians=components.gaussians._replace(covariance=covariance))
    return head._replace(
        scan=scan._replace(channels=channels), model=head.model._replace(components=components)
    )
