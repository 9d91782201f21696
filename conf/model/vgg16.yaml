family: vgg16
