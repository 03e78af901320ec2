"""Training of many networks: hyperparameter grids, distributed studies, growing and pruning."""
