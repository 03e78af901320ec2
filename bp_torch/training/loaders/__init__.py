"""Train on a `Dataset` or a `DataLoader`, one batch at a time."""
