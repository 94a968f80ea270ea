"""The model of a human head: an infinite HMRF whose prior is a deformable atlas.

Start at `loop.py`, which fits it to samples of voxels, and go on to `labelling.py`.
"""
