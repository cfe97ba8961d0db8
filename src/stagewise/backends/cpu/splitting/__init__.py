"""Finding the best split of each new node."""
