"""Entry point of `python train.py [DATA] [options]`, which is equivalent to `bp-torch train`."""

import sys

from bp_torch.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
