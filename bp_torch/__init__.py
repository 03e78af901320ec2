"""Textbook back-propagation in PyTorch.

Names load on first use, so that `bp-torch --help` need not wait for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
