"""The constants of the models without the atlas, each with its reason.

These define the models and the evidence. Sample sizes, limits on iterations and starting values,
which only set how closely a fit reaches its optimum, stand beside the code that uses them.
"""

# The classes

PRIOR_DOF = 3.0
"""The prior on a class's covariance is vague: it weighs as this many sites for each channel."""

PRIOR_MEAN_WEIGHT = 0.002
"""The prior on its mean weighs as this many sites, so that a distant class costs little."""

NOISE_TIE = 0.02
"""In the last fit, the prior that classes are equally noisy weighs as this share of the sites."""

OUTLIER_SHARE = 3e-3
"""This share of the voxels may lie anywhere in the range, so that they do not move the classes."""

DETOUR = 0.05
"""Two classes have no mixtures of their own if the way through a third is at most this much
longer: the two shorter mixtures then give the same values."""

# The count

INDEPENDENT_SITES = 3400
"""However large the image, its voxels count as this many in the evidence. A million would justify
a class for any slight departure from a Gaussian."""

INDEPENDENT_MEANS = 800
"""Likewise for patch means, colour and texture. Pooling makes them exact enough to show shading."""

SITES_PER_PATCH = 6
"""Patches overlap. In a small image, about this many sites make one independent mean."""

FIT_MULTIPLE = 10
"""Mixtures are fitted as if to this many times the independent sites. With fewer, variational Bayes
prunes rare mixtures, and with more, the prior no longer steadies a class of a few sites."""

BORDER_RAMP = 3.0
"""A site on a border says little about any one class. Its weight in the count halves where it lies
on a ramp whose squared slope is this many times the typical one."""

BORDER_ROUGHNESS = 2.0
"""Likewise for a patch or a feature, at this many times its typical difference from the next."""

MRF_SHARE = 0.375
"""This share of the independent sites is judged given its neighbours. With one channel, a class
must then add 0.01 nats to each, which is about what chance adds between two fits."""

FEWEST_TURNS = 0.45
"""The MRF judges the count only if this share of the voxels are turning points along an axis.
Independent noise gives 2/3, noisy phantoms 0.48 or more, and real T1 scans 0.37 or less."""

MOST_CORRELATION = 0.1
"""Nor does it judge unless some set of classes brings the correlation of neighbours' residuals
below this. The right classes leave about 0.01, and bands cut from a real T1 scan 0.2 or more."""

WHITE_CORRELATION = 0.02
"""Below this correlation, which is about its sampling error, no class is left to find."""

PATIENCE = 2
"""A search ends after this many births that have not raised the evidence. One may fit badly."""

MOST_AXES = 4
"""Of more channels than this, only so many directions are searched, which bounds the time."""

VALLEY = 1.0
"""Two classes may be one segment if the log density between them dips by less than this."""

INTERLEAVED = 0.2
"""They are, if their sites' neighbours also differ by less than this share of what the sites do."""

RESOLVED = 0.8
"""Classes of patches that are closer than this many SD of a voxel's noise are one segment."""

# The labels

MRF_TERM = 6.0
"""The most, in nats, that a neighbourhood which agrees throughout can count for. In mean field a
site's evidence returns to it through its neighbours, which inflates β and erases thin
structures."""

PUBLISHED_MRF_TERM = 3.0
"""Likewise for the published models in a volume, whose classes include thin bands at borders."""

FALLOFF = 2.0
"""A neighbour's weight falls with this power of its distance: near ones predict a mixture best."""

REACH = 2.5
"""Values count as no further than this many SD beyond the extreme classes. Further ones would go to
the broadest class."""

CONTACT = 0.003
"""Segments that share this much of the smaller one's neighbourhoods touch, and so gain mixtures."""

MAP_FLOOR = 0.05
"""No map rules a segment out: this share of each segment's weight is the same everywhere."""

# The bias field

BIAS_FLATNESS = 2
"""The patches' weights are raised to this power, to keep those where anatomy varies least."""

BIAS_PENALTY = 6.0
"""What each coefficient must gain, in nats, so that a scan with no bias field is given none."""

BIAS_PRIOR_SD = 0.04
"""Of a coefficient of degree 1. It falls with the degree, since a coil's field is smooth."""

BIAS_STEEPEST = 1.0
"""Patches that differ faster than this, in log intensity across the image, are of two classes."""
