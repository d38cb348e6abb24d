"""Retinal OCT segmentation from a few labeled B-scans and many unlabeled ones.

`__init__.pyi` lists the public API. Its names are imported lazily, so importing octseg does not import torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
