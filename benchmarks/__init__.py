"""Accuracy, speed and memory. docs/benchmarks.md gives the commands and the current figures."""
