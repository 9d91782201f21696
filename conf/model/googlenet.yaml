family: googlenet
