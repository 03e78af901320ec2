"""Optimizers for any `torch.nn.Module`, and the update rules that `fit` applies.

The public names are declared in `__init__.pyi` and imported lazily.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
