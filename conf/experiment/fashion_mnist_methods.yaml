# reports/fashion_mnist_methods: every method with its defaults, and the chains worth trying.
defaults:
  - override /data: fashion_mnist

paths:
  report: reports/fashion_mnist_methods

methods: [prune, distill, mobilenet, factorise, lowrank, resolution]

recipes:
  - [sparsify, share, pack]
  - [prune, distill, int8]
  - [prune, factorise, int8]
  - [distill: {loss: decoupled}]
  - [distill: {mimic: 1}]
  - [distill, sparsify: {sparsity: 0.7, loss: hinton}, share, pack]
