"""The `ihmrf` command as a process of its own, which may change process-wide settings."""

import gc
import os
import sys

from napari_ihmrf.cli import main


def run() -> None:
    """Run the command, with Python's start and exit made as short as possible."""
    # Imports make many objects, and no garbage.
    gc.set_threshold(200_000)
    # We keep BLAS on one thread, and its others would spin while the imports run.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
