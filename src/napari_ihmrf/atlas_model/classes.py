"""The model's classes, the components that every head has, and the classes that share voxels."""

import numpy as np

from napari_ihmrf.anatomy import atlas, tissues
from napari_ihmrf.anatomy.atlas import AtlasClass

CSF, GM, WM = AtlasClass.VENTRICLES, AtlasClass.CORTEX, AtlasClass.WHITE_MATTER

ATYPICAL = len(AtlasClass)
"""One class more than the atlas has, for lesions, oedema and tumour."""
MASS = ATYPICAL + 1
"""After the loop, the part of that class which is a mass, such as a tumour, and not a WM lesion."""
N_CLASSES = MASS + 1

NORMAL_COMPONENTS = [
    # An intracranial class has one component, which has the class's number.
    *((each, 0.5) for each in range(AtlasClass.SKULL)),
    (AtlasClass.SKULL, 0.25),
    (AtlasClass.SKULL, 0.8),
    (AtlasClass.SOFT_TISSUE, 0.15),
    (AtlasClass.SOFT_TISSUE, 0.5),
    (AtlasClass.SOFT_TISSUE, 0.9),
    (AtlasClass.AIR, 0.5),
]
"""The class of each, and the quantile of that class's intensities at which it starts."""
N_NORMAL = len(NORMAL_COMPONENTS)
"""The atypical components come after this many."""

PAIRS: list[tuple[int, int]] = [
    (AtlasClass.OUTER_CSF, GM),
    (GM, WM),
    (CSF, WM),
    (CSF, GM),
    (AtlasClass.THALAMUS, WM),
    (AtlasClass.PUTAMEN, WM),
    (AtlasClass.THALAMUS, CSF),
    (AtlasClass.BRAINSTEM, AtlasClass.OUTER_CSF),
]
"""The components that touch, and so have partial volumes."""

TISSUE_OF_CLASS = np.full(N_CLASSES, tissues.TISSUES.index(tissues.CSF))
"""Its place in `TISSUES`, unless the class is given a segment of its own.

Whatever inside the skull looks like skull or scalp, as dura and vessels do, counts as CSF.
"""
TISSUE_OF_CLASS[atlas.BRAIN] = TISSUE_OF_CLASS[ATYPICAL:] = tissues.TISSUES.index(tissues.WM)
TISSUE_OF_CLASS[GM] = TISSUE_OF_CLASS[atlas.NUCLEI] = tissues.TISSUES.index(tissues.GM)
