"""Activations, layers and networks.

The public names are declared in `__init__.pyi` and imported lazily, because `bp-torch --help` imports `nn.settings`
and must not import torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
