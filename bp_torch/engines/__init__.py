"""The training engines. `base.py` defines their interface, and `selection.py` selects one."""
