"""The network that everything else is made from."""
