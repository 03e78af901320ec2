"""Training of one network: `fit`, its settings, the training loop, early stopping, history and checkpoints."""
