"""Training runs: the task protocol, the run directory, logging and resuming."""
