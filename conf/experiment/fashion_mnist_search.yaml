# reports/fashion_mnist_search: a teacher that is trained for longer, and the front below it.
defaults:
  - override /data: fashion_mnist

paths:
  report: reports/fashion_mnist_search

search:
  drops: [0, 1, 2, 3]

train:
  epochs: 16
  jitter: 0.07
  weight_decay: 0.1
