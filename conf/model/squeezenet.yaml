family: squeezenet
