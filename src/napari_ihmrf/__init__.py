"""Segment NIfTI and DICOM volumes with a model that chooses the number of segments itself."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from napari_ihmrf.errors import (
    Cancelled,
    ConvergenceWarning,
    InputError,
    InputWarning,
    ResampledWarning,
    WholeHeadWarning,
)
from napari_ihmrf.progress import Progress
from napari_ihmrf.settings import Settings

if TYPE_CHECKING:
    from napari_ihmrf.correct import refit
    from napari_ihmrf.graphs import GraphSegmentation, segment_graph
    from napari_ihmrf.io.load import load_volume
    from napari_ihmrf.io.volume import Volume
    from napari_ihmrf.load import load_segmentation
    from napari_ihmrf.longitudinal import segment_longitudinal
    from napari_ihmrf.results.segmentation import Segmentation
    from napari_ihmrf.segment import segment_volume
    from napari_ihmrf.study.run import Study, segment_study

__version__ = "0.3.0"

__all__ = [
    "Cancelled",
    "ConvergenceWarning",
    "GraphSegmentation",
    "InputError",
    "InputWarning",
    "Progress",
    "ResampledWarning",
    "Segmentation",
    "Settings",
    "Study",
    "Volume",
    "WholeHeadWarning",
    "load_segmentation",
    "load_volume",
    "refit",
    "segment_graph",
    "segment_longitudinal",
    "segment_study",
    "segment_volume",
]

# Imported on first use, so that `ihmrf --help` and napari's start do not wait for numba.
_LAZY = {
    "load_volume": "io.load",
    "load_segmentation": "load",
    "refit": "correct",
    "Volume": "io.volume",
    "Segmentation": "results.segmentation",
    "segment_volume": "segment",
    "segment_longitudinal": "longitudinal",
    "GraphSegmentation": "graphs",
    "segment_graph": "graphs",
    "Study": "study.run",
    "segment_study": "study.run",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
