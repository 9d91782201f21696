# reports/cifar10: a wider, longer-trained VGG on CIFAR-10 as a folder of images, and a short run
# of each method. Give data.root.
defaults:
  - override /data: folder

paths:
  report: reports/cifar10

model:
  width: 2

train:
  epochs: 38
  batch_size: 256
  lr: 0.006
  erase: 0.35
  smoothing: 0.2
  jitter: 0.1
  weight_decay: 0.35

prune:
  ratio: 0.75

distill:
  epochs: 24
  views: 2

mobilenet:
  epochs: 16
