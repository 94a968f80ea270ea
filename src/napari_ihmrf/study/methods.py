"""A paragraph for a paper, on what was done to a study."""

import platform
from collections import Counter
from dataclasses import asdict
from importlib.metadata import version

from napari_ihmrf.study.cohort import Cohort
from napari_ihmrf.study.recipe import Recipe
from napari_ihmrf.table import count_in_words

_MODELS = {
    "tissue": "an infinite hidden Markov random field (Chatzis and Tsechpenakis, 2010) with "
    "partial-volume mixtures",
    "ihmrf": "the infinite hidden Markov random field (Chatzis and Tsechpenakis, 2010)",
    "dp-potts": "the DP-Potts model (Lu, Arbel and Forbes, 2018)",
}
_MASKS = {
    "auto": "all but the padding was segmented",
    "brain": "the brain was extracted by registering the ICBM152 atlas",
    "head": "the whole head was segmented",
    "file": "a given mask was used",
    "none": "every voxel was segmented",
}


def methods_paragraph(cohort: Cohort, recipe: Recipe) -> str:
    """Versions, settings and counts."""
    settings, records = recipe.settings, [record for _, record in cohort.done]
    libraries = ", ".join(f"{name} {version(name)}" for name in ("NumPy", "Numba", "NiBabel"))
    n_failed = len(cohort.rows) - len(records)
    sentences = [
        f"We segmented {_scans(len(records))} with napari-ihmrf {recipe.version} (Python "
        f"{platform.python_version()}, {libraries}), which fits {_MODELS[settings.model]} by "
        "variational Bayes."
    ]
    if n_failed:
        sentences.append(f"A further {_scans(n_failed)} could not be segmented.")
    for mask, count in Counter(record.mask for record in records if record.mask).most_common():
        sentences.append(f"In {_scans(count)} {_MASKS[mask]}.")
    if n_biased := sum(bool(record.quality.get("bias")) for record in records):
        sentences.append(f"A smooth multiplicative bias field was removed from {_scans(n_biased)}.")
    if recipe.priors:
        source = "The ICBM152 tissue maps" if recipe.priors == ("mni",) else "Probability maps"
        sentences.append(f"{source} served as spatial priors.")
    if settings.n_segments:
        sentences.append(f"The number of segments was fixed at {settings.n_segments}.")
    elif records:
        counts = Counter(len(record.names) for record in records).most_common()
        found = ", ".join(f"{count_in_words(count)} in {_scans(n)}" for count, n in counts)
        sentences.append(f"The number of segments was inferred for each scan: {found}.")
    summed = "partial-volume fractions" if settings.model == "tissue" else "posterior probabilities"
    sentences.append(f"Volumes are sums of {summed}.")
    if n_edited := sum(record.edited for record in records):
        sentences.append(
            f"The labels of {_scans(n_edited)} were then edited, and each voxel that changed its "
            "label took its whole volume along."
        )
    if n_other := sum(row.has_other_settings for row in cohort.rows):
        sentences.append(f"Other settings or another version were used for {_scans(n_other)}.")
    used = asdict(settings) | {"max_segments": settings.truncation}
    listed = ", ".join(f"{k}={v}" for k, v in used.items() if v is not None and k != "threads")
    return " ".join([*sentences, f"The settings were {listed}."])


def _scans(count: int) -> str:
    return f"{count:,} scan{'s' * (count != 1)}"
