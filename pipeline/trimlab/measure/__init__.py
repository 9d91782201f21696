"""Accuracy and latency, taken from the exported files."""
