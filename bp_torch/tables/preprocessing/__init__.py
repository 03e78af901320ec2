"""Turn a `Table` into features and targets: cleaning, column selection, encoding, scaling and splitting."""
