# Prune, recover further under the baseline's teaching, then quantise.
steps:
  - prune
  - distill
  - int8
