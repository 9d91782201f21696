# A short baseline, which matches the stock recipe on the validation images of Fashion-MNIST.
train:
  epochs: 2.5
