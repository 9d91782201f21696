# reports/fashion_mnist: the three core methods beside their controls. Add -m seed=0,1,2.
defaults:
  - override /data: fashion_mnist

paths:
  report: reports/fashion_mnist

controls: true

prune:
  ratio: 0.5
