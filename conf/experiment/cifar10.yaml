# reports/cifar10: the core methods on CIFAR-10 as a folder of images. Give data.root.
defaults:
  - override /data: folder

paths:
  report: reports/cifar10

model:
  width: 2

train:
  epochs: 22
  jitter: 0.1
  weight_decay: 0.1
