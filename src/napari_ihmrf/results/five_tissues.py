"""MRtrix's five-tissue-type image, for anatomically constrained tractography."""

import numpy as np

from napari_ihmrf.anatomy.tissues import CSF, GM, LESION, WM
from napari_ihmrf.arrays import SiteArray
from napari_ihmrf.results.brain import LabelledBrain

FIVE_TISSUES = ("cortical GM", "subcortical GM", "WM", "CSF", "pathological tissue")
"""In the order that MRtrix requires."""

_CORTICAL, _SUBCORTICAL, _WM, _CSF, _PATHOLOGICAL = range(len(FIVE_TISSUES))
_VOLUME_OF_NAME = {GM: _CORTICAL, WM: _WM, CSF: _CSF, LESION: _PATHOLOGICAL}


def five_tissue_image(brain: LabelledBrain, fractions: SiteArray) -> SiteArray:
    """The tissues along a fourth axis. In each voxel they sum to 1, or are all 0."""
    image = np.zeros((*brain.labels.shape, len(FIVE_TISSUES)), np.float32, order="F")
    for fraction, name in zip(fractions, brain.names.values(), strict=True):
        if name in _VOLUME_OF_NAME:
            image[..., _VOLUME_OF_NAME[name]] += fraction
        else:
            # Outside the brain, a segment that has no name is skull or scalp.
            image[..., _PATHOLOGICAL] += fraction * brain.mask
    gm = image[..., _CORTICAL]
    image[..., _SUBCORTICAL] = gm * brain.is_subcortical(gm > 0)
    gm -= image[..., _SUBCORTICAL]
    total = image.sum(axis=-1, keepdims=True)
    image /= np.where(total > 0.5, total, np.inf)
    return image
