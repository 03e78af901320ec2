"""The metrics, importances and figures that an ensemble computes from its folds."""
