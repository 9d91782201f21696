# A baseline in the fewest epochs that match the stock recipe's accuracy on Fashion-MNIST.
train:
  epochs: 2.5
