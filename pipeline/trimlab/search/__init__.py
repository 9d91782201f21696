"""Given a budget, find the model: time many shapes, try the promising, train the best."""
