"""A paragraph for a paper, on what was done to a study."""

import platform
from collections import Counter
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from napari_ihmrf.anatomy.tissues import LESION
from napari_ihmrf.results.lesions import SMALLEST_LESION_MM3
from napari_ihmrf.settings import Settings
from napari_ihmrf.study.cohort import Cohort
from napari_ihmrf.study.recipe import Recipe
from napari_ihmrf.study.records import Record
from napari_ihmrf.table import count_in_words

_ATLAS = (
    "a probabilistic whole-head atlas derived from that of SAMSEG (Puonti, Iglesias and Van "
    "Leemput, NeuroImage, 2016, https://doi.org/10.1016/j.neuroimage.2016.09.011)"
)
_IHMRF = "infinite hidden Markov random field (Chatzis and Tsechpenakis, 2010)"
_INTENSITY_MODELS = {
    "tissue": f"an {_IHMRF} with partial-volume mixtures",
    "ihmrf": f"the {_IHMRF}",
    "dp-potts": "the DP-Potts model (Lu, Arbel and Forbes, 2018)",
}
_MASKS = {
    "auto": "all but the padding was segmented",
    "brain": "the atlas gave the mask of the brain",
    "head": "the whole head was segmented",
    "file": "a given mask was used",
    "none": "every voxel was segmented",
}


def methods_paragraph(cohort: Cohort, recipe: Recipe) -> str:
    """The models that ran, with versions, settings and counts."""
    settings, records = recipe.settings, [record for _, record in cohort.done]
    libraries = ", ".join(f"{name} {version(name)}" for name in ("NumPy", "Numba", "NiBabel"))
    sentences = [
        f"We segmented {_scans(len(records))} with napari-ihmrf {recipe.version} (Python "
        f"{platform.python_version()}, {libraries})."
    ]
    if n_failed := len(cohort.rows) - len(records):
        sentences.append(f"A further {_scans(n_failed)} could not be segmented.")
    if n_moved := sum(record.coregistered for record in records):
        sentences.append(
            f"In {_scans(n_moved)} further channels were rigidly registered to the first."
        )
    if by_atlas := [record for record in records if record.atlas == "labels"]:
        sentences += _atlas_model(by_atlas, settings)
    if recipe.longitudinal:
        sentences += _visits(cohort)
    if by_intensity := [record for record in records if record.atlas != "labels"]:
        sentences += _intensity_model(by_intensity, recipe)
    for mask, count in Counter(record.mask for record in records if record.mask).most_common():
        sentences.append(f"In {_scans(count)} {_MASKS[mask]}.")
    if settings.n_segments:
        sentences.append(f"The number of segments was fixed at {settings.n_segments}.")
    elif records:
        counts = Counter(len(record.names) for record in records).most_common()
        found = ", ".join(f"{count_in_words(count)} in {_scans(n)}" for count, n in counts)
        sentences.append(f"The number of segments was inferred for each scan: {found}.")
    summed = "partial-volume fractions" if settings.model == "tissue" else "posterior probabilities"
    sentences.append(f"Volumes are sums of {summed}.")
    if n_with_lesions := sum(LESION in record.names for record in records):
        sentences.append(
            f"White-matter lesions were labelled in {_scans(n_with_lesions)}, and are part of the "
            f"brain's volume. They were counted as 26-connected components of at least "
            f"{SMALLEST_LESION_MM3:g} cubic mm."
        )
    sentences += _measures(records, recipe)
    if n_with_problems := sum(bool(record.problems) for record in records):
        sentences.append(f"Automatic checks found a problem in {_scans(n_with_problems)}.")
    if n_other := sum(row.has_other_settings for row in cohort.rows):
        sentences.append(f"Other settings or another version were used for {_scans(n_other)}.")
    used = asdict(settings) | {"max_segments": settings.truncation}
    listed = ", ".join(f"{k}={v}" for k, v in used.items() if v is not None and k != "threads")
    return " ".join([*sentences, f"The settings were {listed}."])


def review_paragraph(cohort: Cohort) -> str:
    """What people did after the fit, if anything."""
    sentences = []
    if n_edited := sum(record.edited for _, record in cohort.done):
        sentences.append(
            f"The labels of {_scans(n_edited)} were then edited, and each voxel that changed its "
            "label took its whole volume along."
        )
    verdicts = Counter(row.decision.verdict for row in cohort.rows if row.decision)
    if verdicts:
        listed = ", ".join(f"{count:,} {verdict}" for verdict, count in sorted(verdicts.items()))
        sentences.append(f"We reviewed {_scans(verdicts.total())} by eye: {listed}.")
    return " ".join(sentences)


def _atlas_model(records: list[Record], settings: Settings) -> list[str]:
    bias = "" if settings.bias_field is False else ", a smooth multiplicative bias field"
    return [
        f"In {_scans(len(records))} the model was an {_IHMRF} whose spatial prior was {_ATLAS}.",
        "After an affine registration, the Gaussian components of the tissues, their "
        f"partial-volume mixtures{bias} and a nonlinear deformation of the atlas were fitted "
        "together by variational inference on samples of the voxels.",
        "Components for atypical, hyperintense tissue were added where the evidence supported "
        "them, and were taken for white-matter lesions unless they formed a large body that "
        "extended into the atlas's grey matter.",
        "With those held, every voxel was then labelled by mean-field updates of a Markov random "
        "field of fixed strength.",
    ]


def _measures(records: list[Record], recipe: Recipe) -> list[str]:
    sentences = []
    if count := sum(bool(record.intracranial_ml) for record in records):
        sentences.append(
            f"In {_scans(count)} the intracranial volume was measured, as the space inside the "
            "atlas's skull, which was fitted to the skull and the scalp alone."
        )
    if count := sum(bool(record.structure_cells) for record in records):
        sentences.append(
            f"In {_scans(count)} the atlas was registered again to the tissue labels, and each "
            "voxel was counted in the likeliest structure of its tissue."
        )
    n_with_regions = sum(bool(record.region_cells) for record in records)
    in_mni = (
        r.region_cells or any("MNI152NLin2009aSym" in name for name in r.files) for r in records
    )
    if count := sum(map(bool, in_mni)):
        sentences.append(
            f"The tissue labels of {_scans(count)} were registered nonlinearly to the GM and WM of "
            "the ICBM152 2009a nonlinear symmetric template (MNI152NLin2009aSym)."
        )
    if n_with_regions:
        atlas = f"the atlas {recipe.regions.title}" if recipe.regions else "an atlas"
        sentences.append(
            f"In {n_with_regions:,} of them the regions of {atlas} were brought onto the scan, and "
            "each tissue's voxels were counted in each."
        )
    return sentences


def _visits(cohort: Cohort) -> list[str]:
    joint = [row.scan.levels[0] for row, record in cohort.done if record.n_visits > 1]
    if not joint:
        return ["No subject had two visits that could be fitted together."]
    n_people, n_alone = len(set(joint)), len(cohort.done) - len(joint)
    return [
        f"The visits of {n_people:,} subject{'s' * (n_people != 1)} ({_scans(len(joint))}) were "
        "fitted together" + f", and {_scans(n_alone)} alone" * bool(n_alone) + ".",
        "A subject's visits were registered rigidly in both directions by mutual information, and "
        "shared one affine registration to the atlas, that of their midpoint, and one deformation.",
        "Each visit was labelled on its own grid, with its own bias field and tissue intensities.",
        "Where the visits had one contrast, the differences between their bias fields and their "
        "tissues' mean intensities were estimated from the voxels that held one tissue in all.",
        "Where they were also alike in voxel size and skull stripping, Gaussian noise was added "
        "for the labelling until each had the noise of the noisiest.",
        "Change was measured from the first visit, in percent of the mean of the two volumes.",
    ]


def _intensity_model(records: list[Record], recipe: Recipe) -> list[str]:
    settings = recipe.settings
    model = _INTENSITY_MODELS[settings.model]
    sentences = [
        f"In {_scans(len(records))} the intensities were clustered by fitting {model} by "
        "variational Bayes."
    ]
    if settings.model == "tissue" and not settings.n_segments:
        sentences.append(
            "The classes were chosen by birth, merge and delete moves under a coarsened free "
            "energy with stick-breaking weights. The Markov random field entered that choice only "
            "where the noise of neighbouring voxels was independent, and otherwise only smoothed "
            "the labels."
        )
    elif settings.model != "tissue" and settings.beta == "auto":
        sentences.append(
            "In 3D images, unlike in that paper, the starting classes were chosen by a coarsened "
            "free energy, and the mixing weights were fitted together with the strength of "
            "the Markov random field."
        )
    if n_biased := sum(bool(record.quality.get("bias")) for record in records):
        sentences.append(
            f"A smooth multiplicative bias field was removed from {n_biased:,} of them."
        )
    if any(isinstance(each, Path) for each in recipe.priors):
        sentences.append("Given probability maps served as spatial priors.")
    if n_registered := sum(bool(record.atlas) for record in records):
        sentences.append(f"In {n_registered:,} of them the brain was found by fitting {_ATLAS}.")
    if any(record.atlas == "names" for record in records):
        sentences.append("Segments were named by their overlap with the tissues of that fit.")
    return sentences


def _scans(count: int) -> str:
    return f"{count:,} scan{'s' * (count != 1)}"
