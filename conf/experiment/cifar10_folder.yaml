# reports/cifar10: CIFAR-10 as train and test folders of JPEG copies. Give data.root.
# JPEG costs several points, so 90% takes a wider VGG and a longer run than the defaults. The other
# methods get shorter runs than theirs, to keep the study near half an hour on two cores.
defaults:
  - override /data: folder

paths:
  report: reports/cifar10

model: {width: 2}
train: {epochs: 22, jitter: 0.1, weight_decay: 0.1}
prune: {epochs: 4, ratio: [0.5, 0.75]}
distill: {epochs: 14}
mobilenet: {epochs: 12}
