"""A benchmark harness for few-shot learning.

The public names are listed in `__init__.pyi` and imported on first use, so that commands which
only read results never wait for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
