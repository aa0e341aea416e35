"""Makes every op that is loaded, now or later, an op of PyTorch's.

>>> import opdock.torch
>>> torch.ops.opdock.einsum([a, b], "ij,jk->ik")
>>> torch.ops.demo.scale_rows(x, w, bias=1.0)

`substitute` also puts kernels in the place of PyTorch's own. Importing this does not.
"""

import importlib

from opdock._errors import Error
from opdock.torch import _native

__all__ = ["Substitution", "substitute"]

_torch = importlib.import_module("torch")
try:
    _native.find_torch()
    # This import fails if torch lacks a name that every op needs.
    from opdock.torch import _registry
    from opdock.torch._substitute import Substitution, substitute

    _registry.Registry().start()
except Error as error:
    raise ImportError(str(error)) from None
except (AttributeError, ImportError) as error:
    raise ImportError(
        f"opdock.torch works with PyTorch 2.10 to 2.16, but {_torch.__version__} lacks a part "
        f"that it needs: {error}"
    ) from error
