"""The classic toy tasks: xor, parity, symmetry and sine."""
