family: torchvision
