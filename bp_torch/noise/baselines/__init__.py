"""The thesis's methods: BDND, and a 3-3-1 ensemble of three BDND windows."""
