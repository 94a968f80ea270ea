"""Turns probability maps into a weight for each segment at each site."""

import numpy as np

from napari_ihmrf.arrays import IntArray, SiteArray
from napari_ihmrf.model import intensity_hyperparameters as hyper
from napari_ihmrf.model.hyperparameters import ATLAS_WEIGHT

_ITERATIONS = 30


def local_log_weights(maps: SiteArray, sites: IntArray, beliefs: SiteArray) -> SiteArray:
    """log Σ_t A_kt maps[t], less its mean over segments k, given the `beliefs` at some `sites`.

    A_kt, the probability that a site of map t's tissue is in segment k, is learnt by EM. So the
    maps need not be in order or complete, and a segment that no map describes is expected wherever
    it has been found.
    """
    maps = np.vstack([maps, np.maximum(1 - maps.sum(axis=0), 0)])
    sample, table = maps[:, sites], np.full((len(beliefs), len(maps)), 1 / len(beliefs), np.float32)
    for _ in range(_ITERATIONS):
        table *= (beliefs / (table @ sample + 1e-9)) @ sample.T + 1e-9
        table /= table.sum(axis=0)
    overall = beliefs.mean(axis=1, keepdims=True) + 1e-6
    log_weights = np.log((table / overall) @ maps + np.float32(hyper.MAP_FLOOR))
    return np.asarray(
        np.float32(ATLAS_WEIGHT) * (log_weights - log_weights.mean(axis=0)), np.float32
    )
