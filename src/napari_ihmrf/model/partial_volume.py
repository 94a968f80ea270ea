"""The partial-volume model: a voxel's state is one pure class, or a mixture of two."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_ihmrf.arrays import FloatArray, IntArray

LEVELS = 6
"""Equal steps of the fraction in a mixture. Even, so that one class always has the majority."""

Pair = tuple[int, int]


class States(NamedTuple):
    """State m holds class `major[m]`, and the fraction `share[m]` < ½ of class `minor[m]`.

    The pure states come first, in class order. The states of one *component*, a pure class or the
    mixtures of one pair, divide one mixing weight equally.
    """

    major: IntArray
    minor: IntArray
    share: FloatArray
    component: IntArray


def make_states(n_classes: int, pairs: Sequence[Pair] = ()) -> States:
    """The pure states, then `LEVELS` mixtures for each pair of classes."""
    rows = [(k, k, 0.0, k) for k in range(n_classes)] + [
        (major, minor, (level + 0.5) / LEVELS, component)
        for component, pair in enumerate(pairs, n_classes)
        for major, minor in (pair, pair[::-1])
        for level in range(LEVELS // 2)
    ]
    return States(*map(np.array, zip(*rows, strict=True)))


def fraction_matrix(states: States) -> FloatArray:
    """The fraction of each class (columns) in each state (rows)."""
    classes = np.eye(states.major.max() + 1)
    share = states.share[:, None]
    return (1 - share) * classes[states.major] + share * classes[states.minor]


def state_log_weights(states: States, component_log_weights: FloatArray) -> FloatArray:
    """Divide each component's mixing weight among its states."""
    return np.asarray(
        (component_log_weights - np.log(np.bincount(states.component)))[states.component]
    )
