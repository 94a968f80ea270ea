"""Names for the kinds of array that the package passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
BoolArray = NDArray[np.bool_]
IntArray = NDArray[np.int64]
LabelArray = NDArray[np.uint8]

FloatArray = NDArray[np.float64]
"""Parameters and statistics."""

SiteArray = NDArray[np.float32]
"""Anything with an entry for each voxel, where memory traffic sets the speed."""
