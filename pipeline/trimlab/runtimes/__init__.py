"""The exported file: writing it, quantising it and running it."""
