"""Entry point of `python -m bp_torch`, which is equivalent to `bp-torch`."""

from bp_torch.cli import main

raise SystemExit(main())
