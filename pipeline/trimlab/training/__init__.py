"""One training loop. A method changes its loss or adds a hook."""
