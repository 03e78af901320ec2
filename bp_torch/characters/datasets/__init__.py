"""Character datasets: the built-in tasks and a user's own alphabet."""
