family: vgg
