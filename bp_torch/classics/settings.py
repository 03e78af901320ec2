"""The names of the classic tasks, which `--help` lists without importing torch."""

CLASSIC_TASKS = ("xor", "parity", "symmetry", "sine")  # the keys of TASK_BUILDERS in application.py
