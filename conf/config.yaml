# The groups to choose from. Each setting's default is on the dataclass that uses it:
# `trimlab STAGE --help` lists them, and docs/configuration.md explains them.
defaults:
  - _self_
  - data: sample
  - model: vgg
  - recipe: null
  - runtime: null
  - experiment@_global_: null
