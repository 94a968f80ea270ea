"""The constants of the atlas model that change a result, each with its reason.

Intensities are in units of the brain's median, and lengths in the atlas's millimetres.
"""

from typing import Literal, NamedTuple


class Stage(NamedTuple):
    """Some iterations of the loop at one resolution."""

    sample_mm: float
    """One voxel is drawn from each cube of this side."""
    atlas_level: Literal["fine", "medium", "coarse"]
    node_mm: float
    """The spacing of the deformation's nodes."""
    n_iterations: int


STAGES = (
    Stage(5.0, "coarse", 12.0, 6),
    Stage(4.0, "medium", 8.0, 8),
    Stage(3.0, "fine", 6.0, 6),
    Stage(2.5, "fine", 6.0, 4),
)
"""Coarse to fine, so that the large displacements are found first, and cheaply."""

OVER_RELAXATION = 1.0
"""Each update is made with the labels held still, which makes it too short by about this much."""

LEAST_INFORMATION = 0.2
"""The mutual information, in nats, between the atlas and a head. Real scans give 0.3 or more."""
LEAST_ANATOMY = 0.03
"""The share of the variance in a brain that the atlas must explain. Other objects give 0.01."""

MEMBRANE = 1.5
"""The deformation's cost of stretching, in nats per mm³ for a unit gradient."""
BENDING = 40.0
"""Its cost of bending. A softer atlas follows noise, and misplaces the deep nuclei."""
VENTRICLE_STIFFNESS = 0.1
"""The share of that cost which holds round the ventricles, whose volume varies twentyfold."""

BIAS_DEGREE = 4
"""Of the log bias field's polynomial."""
BIAS_PENALTY = 0.01
"""On the polynomial's coefficients when the field is weak, or it would absorb anatomy."""
BIAS_SCALE = 0.05
"""The SD of a log field beyond which that penalty falls away, as a heavy-tailed prior's does."""

STRAY_TISSUE = 0.003
"""The probability of CSF, cortex or WM where the atlas expects another intracranial class."""
STRAY_WM = 0.01
"""That of WM within GM, whose folds no atlas can match."""
BRAINSTEM_GM = 0.35
"""That of GM in the brainstem and the diencephalon, whose nuclei the atlas does not draw."""
STRAY_HYPOINTENSITY = 0.005
"""That of WM which looks like GM, anywhere in WM."""
OUTLIER_DENSITY = 5e-4
"""The likelihood of a value that no Gaussian explains, for one channel."""

STRIPPED_CSF = 0.5
"""The share of the CSF outside the brain that skull stripping removes."""

MIXTURE_WEIGHT = 1.5
"""The weight, against a pure class's 1, at which the partial volumes of each pair start."""
WEIGHT_FREEDOM = 0.7
"""Each iteration keeps this share of a class's log weight, which holds it near the atlas's."""
SHARED_NOISE = 0.03
"""The prior that GM and WM are equally noisy counts as this share of their voxels."""
CSF_NOISE = 0.1
"""Likewise for CSF, whose few pure voxels would otherwise let it widen over the mixed ones."""

LESION_IN_HYPOINTENSITIES = 1.0
"""The prior of atypical tissue where the atlas's people had WM hypointensities."""
LESION_IN_WM = 0.1
"""Its prior elsewhere in WM."""
ATYPICAL_IN_GM = 1e-4
"""Its prior in the rest of the brain."""
ATYPICAL_COHERENCE = 2.0
"""What it gains among atypical voxels, so that a tumour is filled in and a speck is not."""
ATYPICAL_DISTANCE = 2.5
"""How many SD of noise an atypical component must lie from every normal tissue and mixture."""
ABOVE_GM = 1.2
ABOVE_WM = 1.3
"""In some channel it must be this many times as bright as GM and as WM. Less is their own spread."""
T1_CONTRAST = 0.91
"""A channel is T1-weighted if GM is darker than this share of WM."""
FLUID = 0.8
"""What has this share of CSF's intensity on T2 is fluid."""
INDEPENDENT_MM3 = 50.0
"""Coarsening: this much tissue counts as one independent voxel in a component's evidence."""
COMPONENT_PENALTY = 10.0
"""The evidence, in nats, that a component needs."""

NEIGHBOUR_NATS = 6.0
"""β times the total weight of a voxel's neighbours."""
ATLAS_WEIGHT = 0.5
"""The atlas also acts through the neighbours' posteriors, so in the MRF its own weight is less."""
ATYPICAL_WEIGHT = 0.5
"""Likewise for the prior of atypical tissue."""
MRF_MIXTURE_WEIGHT = 0.5
"""The weight of each pair's partial volumes in the MRF."""
MRF_CLASS = 0.5
MRF_PAIR = 0.0
SETTLED = 0.004
"""The sweeps end when a voxel's fractions move by less than this, on average."""

MASS_ML = 5.0
MASS_SHARE_IN_GM = 0.25
"""A body of atypical tissue that is this large, and this much in GM's place, is no WM lesion."""
STEM_REACH = 0.15
LESION_DEPTH = 6
BIAS_PURE = 6
LES_DOF = 20.0
LES_VAR = 1.0
PUREST_CSF = 0.025
BIAS_RELAX = 0.8
CSF_REACH = 1.5
NUCLEI_STIFFNESS = 8.0
