"""Reports, drawn from records alone: no weights, no images and no torch."""
