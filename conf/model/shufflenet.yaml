family: shufflenet
