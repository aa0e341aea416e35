"""What DLPack leaves unsaid about other libraries' arrays. No engine is imported here."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

from opdock._errors import Error, raise_about

if TYPE_CHECKING:
    from opdock._tensor import Tensor


class Library:
    """Any library that follows the DLPack protocol."""

    is_immutable = False

    def unwrap(self, array: Any, is_written: bool) -> Any:
        """A capsule, or an array whose type has an exchange table."""
        if exchange_table(array.__class__) is not None:
            return array
        try:
            return array.__dlpack__(max_version=(1, 0))
        except TypeError:  # the protocol's way of saying that there are only legacy capsules
            return array.__dlpack__()

    def capsule_stream(self, array: Any) -> int:
        """Where the array's capsule is ready. With no `stream=`, that is the default stream."""
        return 0

    def wrap(self, tensor: Tensor, like: Any) -> Any:
        if hasattr(like, "__array_namespace__"):
            package = like.__array_namespace__()
        else:
            package = sys.modules.get(type(like).__module__.partition(".")[0])
        return package.from_dlpack(tensor) if hasattr(package, "from_dlpack") else tensor

    def as_view(self, array: Any, base: Any) -> Any:
        return array

    def note_write(self, array: Any) -> None:
        pass

    def version(self, array: Any) -> int:
        return 0


class Capsules(Library):
    def unwrap(self, array: Any, is_written: bool) -> Any:
        return array


class Torch(Library):
    def unwrap(self, array: Any, is_written: bool) -> Any:
        torch = sys.modules["torch"]
        forward_ad = torch.autograd.forward_ad
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(array).tangent is not None:
            raise Error("the tensor has a forward-mode tangent, which this call would drop")
        if array.requires_grad:
            if torch.is_grad_enabled():
                raise Error(
                    "the tensor requires grad, but torch would not record this call; pass its "
                    "detach(), or call under torch.no_grad(), and take gradients with opdock.vjp"
                )
            array = array.detach()
        # These bits change the values, but not the memory that DLPack hands out.
        if array.is_conj() or array.is_neg():
            if is_written:
                raise Error("a lazily conjugated or negated tensor can't be written to")
            array = array.resolve_conj().resolve_neg()
        return super().unwrap(array, is_written)

    def capsule_stream(self, array: Any) -> int:
        """Before 2.10 PyTorch has no table. It orders no streams unless it is asked to."""
        cuda = sys.modules["torch"].cuda
        return int(cuda.current_stream(array.device).cuda_stream) if array.is_cuda else 0

    def as_view(self, array: Any, base: Any) -> Any:
        """Only torch's own views share their base's storage and version."""
        is_torch = isinstance(array, sys.modules["torch"].Tensor)
        if not is_torch or (array.data_ptr(), array.dtype) != (base.data_ptr(), base.dtype):
            return array
        return base.detach().as_strided(array.shape, array.stride()) if array.numel() else array

    def note_write(self, array: Any) -> None:
        sys.modules["torch"].autograd.graph.increment_version(array)

    def version(self, array: Any) -> int:
        return 0 if array.is_inference() else int(array._version)


class Jax(Library):
    is_immutable = True

    def unwrap(self, array: Any, is_written: bool) -> Any:
        if is_written:
            raise Error("a JAX array is immutable, and can't be written to")
        return super().unwrap(array, is_written)

    def wrap(self, tensor: Tensor, like: Any) -> Any:
        return like.__array_namespace__().from_dlpack(_Unguarded(tensor))


class _Unguarded:
    """Lends even a read-only tensor in a legacy capsule, for a library that never writes."""

    def __init__(self, tensor: Tensor) -> None:
        self.__dlpack_device__ = tensor.__dlpack_device__
        self._tensor = tensor

    def __dlpack__(self, stream: object = None, **_: object) -> object:
        self._tensor._make_ready_for(stream)
        return self._tensor._capsule(False, False)


@functools.lru_cache
def _library_of(kind: type) -> Library | None:
    if kind.__name__ == "PyCapsule":
        return Capsules()
    if not hasattr(kind, "__dlpack__"):
        return None
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if "torch" in packages:
        return Torch()
    return Jax() if packages & {"jax", "jaxlib"} else Library()


@functools.lru_cache
def exchange_table(kind: type) -> object | None:
    """The capsule of C functions with which a type can spare us its Python methods."""
    return getattr(kind, "__dlpack_c_exchange_api__", None)


def unwrap(array: Any, is_written: bool) -> tuple[object, bool] | None:
    """What to read the array from and whether it is immutable; None if it is not an array."""
    library = _library_of(array.__class__)
    return (library.unwrap(array, is_written), library.is_immutable) if library else None


def capsule_stream(array: Any) -> int:
    library = _library_of(array.__class__)
    return library.capsule_stream(array) if library else 0


def wrap(tensor: Tensor, like: Any) -> Any:
    library = _library_of(like.__class__) or Library()
    try:
        return library.wrap(tensor, like)
    except Exception as error:
        raise_about(f"the result can't be made a {type(like).__name__}", error)


def like_of(array: Any) -> Any:
    """What Tensor._like takes to make arrays of this one's kind."""
    numpy = sys.modules.get("numpy")
    return None if numpy and isinstance(array, (numpy.ndarray, numpy.generic)) else array


def as_view(array: Any, base: Any) -> Any:
    """A result that may lie in `base`, made so that their library knows if it does."""
    library = _library_of(base.__class__)
    return library.as_view(array, base) if library else array


def note_write(array: Any) -> None:
    if library := _library_of(array.__class__):
        library.note_write(array)


def version(array: Any) -> int:
    """Rises when the array is written to, if its library keeps count."""
    library = _library_of(array.__class__)
    return library.version(array) if library else 0


@functools.cache
def numpy_bfloat16() -> Any:
    """NumPy has no bfloat16 of its own, so this is None without ml_dtypes."""
    import numpy

    try:
        import ml_dtypes
    except ImportError:
        return None
    return numpy.dtype(ml_dtypes.bfloat16)
