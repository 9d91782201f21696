"""Weights on disk: our own format, the packed format, and users' checkpoints."""
