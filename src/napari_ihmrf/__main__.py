"""`python -m napari_ihmrf` runs the command."""

import sys

from napari_ihmrf.cli import main

if __name__ == "__main__":
    sys.exit(main())
