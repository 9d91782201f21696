family: mobilenet
