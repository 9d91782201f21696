source: cifar100
