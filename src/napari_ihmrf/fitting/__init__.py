"""The ways to fit a subject. Each hands arrays to `model`, and describes the answer as a `Fit`."""
