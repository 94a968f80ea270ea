"""The constants of the atlas model, each with its reason. docs/brain.md describes the model.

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

LEAST_BRAIN_SCORE = 0.018
"""The mutual information with the atlas, times the share of the variance within the brain that its
tissues explain. Real scans give 0.04 or more, simulated ventricles of 560 mL 0.023, and other
objects of a brain's shape 0.016 or less.
"""

# The deformation.

MEMBRANE = 1.5
"""The cost of stretching, in nats per mm³ for a unit gradient."""
BENDING = 40.0
"""The cost of bending. A softer atlas follows the noise, and gives worse tissues."""
VENTRICLE_STIFFNESS = 0.1
"""The factor on that cost round the ventricles, whose volume varies twentyfold."""
NUCLEI_STIFFNESS = 8.0
"""Likewise round the deep nuclei, which vary little and whose edges are faint."""

# The bias field.

BIAS_DEGREE = 4
"""Of the log field's polynomial."""
BIAS_PENALTY = 0.03
"""On the polynomial's coefficients when the field is weak, or it would absorb anatomy."""
BIAS_SCALE = 0.03
"""The SD of a log field beyond which that penalty falls away, so that a coil's field is found."""
BIAS_PURITY = 6
"""A voxel counts by this power of its share of GM and WM. Mixtures with CSF mislead the field."""

# What the atlas leaves out.

STRAY_TISSUE = 0.003
"""The prior of CSF, cortex or WM where the atlas expects another intracranial class."""
STRAY_WM = 0.01
"""That of WM within GM, whose folds no atlas can match."""
STRAY_HYPOINTENSITY = 0.005
"""That of WM which looks like GM, anywhere in WM."""
BRAINSTEM_GM = 0.35
"""That of GM in the brainstem and the diencephalon, whose nuclei the atlas does not draw."""
STRIPPED_CSF = 0.5
"""The share of the CSF outside the brain that skull stripping removes, and at first of skull."""
SKULL_KEPT = 0.25
"""A stripped scan keeps its own mask, unless that holds this share of the skull."""

# The components.

OUTLIER_DENSITY = 5e-4
"""The likelihood of a value that no Gaussian explains, for one channel."""
MIXTURE_WEIGHT = 1.5
"""The weight, against a pure class's 1, at which the partial volumes of each pair start."""
WEIGHT_FREEDOM = 0.7
"""Each iteration keeps this share of a class's log weight, which holds it near the atlas's."""
SHARED_NOISE = 0.03
"""The prior that CSF, GM and WM are equally noisy counts as this share of their voxels."""
PUREST_CSF = 0.025
"""The quantile of the ventricles' place that is pure CSF, even where the ventricles are slits."""
CSF_REACH = 1.5
"""CSF's mean stays within this many SD of that, or it would drift into the tissue beside it."""
BRAINSTEM_REACH = 0.15
"""The brainstem's mean stays within this share of the contrast of WM's, so that its GM shows."""
NUCLEI_RANGE = (0.6, 1.05)
"""Their means, against the darker and the brighter tissue. Iron darkens them on T2."""

# Atypical tissue.

LESION_IN_HYPOINTENSITIES = 1.0
"""Its prior, as a multiple of the atlas's map of WM hypointensities."""
LESION_IN_WM = 0.1
"""And as a multiple of the map of WM."""
LESION_DEPTH = 6
"""Both fall by this power of the chance that there is no GM, which is bright on FLAIR too."""
VENTRICLE_LINING = 0.25
"""The ventricles count as this much GM there, since their normal lining is bright too."""
LESION_T1_SPREAD = 0.3
"""A component's prior SD on T1, as a share of the range from CSF to WM, which lesions span."""
ATYPICAL_ANYWHERE = 1e-4
"""Its prior throughout the brain."""
ATYPICAL_COHERENCE = 2.0
"""What that gains among atypical voxels, so that a tumour is filled in and a speck is not."""
ATYPICAL_DISTANCE = 1.5
"""How many SD of noise a component must lie from every other, and from normal mixtures."""
HYPERINTENSE = (1.2, 1.3)
"""It is this many times as bright as GM, and as WM, in some channel. Less is their own spread."""
T1_CONTRAST = 0.91
"""A channel is T1-weighted if GM is darker than this share of WM."""
FLUID = 0.8
"""What has this share of CSF's intensity on T2 is fluid, which varies more than its Gaussian."""
INDEPENDENT_MM3 = 50.0
"""Coarsening: this much tissue counts as one independent voxel in a component's evidence."""
COMPONENT_PENALTY = 10.0
"""The evidence, in nats, that a component needs."""
MASS_ML = 5.0
"""A body of atypical tissue is a mass, and no WM lesion, if it is this large..."""
MASS_SHARE_IN_GM = 0.25
"""...and this much of it lies in GM's place."""

# The MRF.

NEIGHBOUR_NATS = 6.0
"""β times the total weight of a voxel's neighbours, at 1 mm. It falls with the voxel size."""
ATLAS_WEIGHT = 0.5
"""The atlas, or a user's maps, also act through the neighbours, so the direct weight is halved."""
MRF_MIXTURE_WEIGHT = 0.5
"""The weight of each pair's partial volumes. The neighbours now say where the borders are."""
SETTLED = 0.01
"""The sweeps end when a voxel's fractions move by less than this, on average."""

# One person's visits.

SAME_CONTRAST = 0.1
"""Visits have one contrast if their steps from CSF to GM and WM differ by less, in radians."""
TIE_SAMPLE_MM = 1.5
"""A tissue's mean is tied between visits at places this far apart."""
TIE_PRIOR = 0.5
"""The least prior that the tissue must have at such a place."""
TIE_PURE = 0.15
"""In those steps' length, how far the visits' average there may lie from the tissue's mean."""
TIE_UNCHANGED = 0.2
"""Likewise for each visit from that average. Beyond it the tissue has changed, as in a lesion."""
TIE_BIAS_MM = 12.0
"""The SD of the blur that takes their differences to a correction of each bias field."""
TIE_VOXELS = 20
"""The fitted means count as this many such places, for where the ventricles are slits."""
