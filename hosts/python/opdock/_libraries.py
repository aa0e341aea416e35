"""What DLPack leaves unsaid about other libraries' arrays. No engine is imported here."""

from __future__ import annotations

import functools
import sys
from typing import Any, Protocol

from opdock import _native
from opdock._errors import Error, raise_about

# torch has no read-only tensors. This attribute of a storage marks a view that had to be a copy.
_HIDDEN_COPY = "_opdock_hidden_copy"


class _Result(Protocol):
    """The parts of an opdock.Tensor by which a library takes it over."""

    @property
    def device(self) -> str: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def _make_ready_for(self, stream: object) -> None: ...
    def _capsule(self, is_versioned: bool, is_copy: bool, /) -> object: ...


class Library:
    """Any library that follows the DLPack protocol."""

    is_immutable = False

    def refuse_tracked(self, array: Any) -> None:
        """Raises if the library traces or differentiates the array, and would miss a call."""

    def unwrap(self, array: Any, is_written: bool) -> tuple[Any, bool]:
        """A capsule, or an array whose type has an exchange table; and whether it is read-only."""
        if exchange_table(array.__class__) is not None:
            return array, self.is_immutable
        try:
            capsule = array.__dlpack__(max_version=(1, 0))
        except TypeError:  # the protocol's way of saying that there are only legacy capsules
            capsule = array.__dlpack__()
        return capsule, self.is_immutable

    def capsule_stream(self, array: Any) -> int:
        """Where the array's capsule is ready. With no `stream=`, that is the default stream."""
        return 0

    def wrap(self, tensor: _Result, like: Any) -> Any:
        if hasattr(like, "__array_namespace__"):
            package = like.__array_namespace__()
        else:
            package = sys.modules.get(type(like).__module__.partition(".")[0])
        return package.from_dlpack(tensor) if hasattr(package, "from_dlpack") else tensor

    def as_view(self, array: Any, base: Any) -> Any:
        return array

    def note_write(self, array: Any) -> None:
        pass


class Capsules(Library):
    def unwrap(self, array: Any, is_written: bool) -> tuple[Any, bool]:
        return array, False


class Torch(Library):
    def refuse_tracked(self, array: Any) -> None:
        torch = sys.modules["torch"]
        # make_fx traces under a torch function mode, which is the cheaper thing to test for.
        may_be_traced = torch.overrides.has_torch_function_unary(array)
        if torch.jit.is_tracing() or (may_be_traced and _is_fx_tracing()):
            raise Error(
                "torch is tracing, and would make a constant of this call's result; "
                "import opdock.torch and call the op in torch.ops"
            )
        # Outside a dual level no tensor has a tangent. The level is private to torch, so if it is
        # gone, every tensor takes the slower public test.
        forward_ad = torch.autograd.forward_ad
        may_be_dual = getattr(forward_ad, "_current_level", 0) >= 0
        if may_be_dual and forward_ad.unpack_dual(array).tangent is not None:
            raise Error("the tensor has a forward-mode tangent, which this call would drop")
        if array.requires_grad and torch.is_grad_enabled():
            raise Error(
                "the tensor requires grad, but torch would not record this call; pass its "
                "detach(), or call under torch.no_grad(), and take gradients with opdock.vjp"
            )

    def unwrap(self, array: Any, is_written: bool) -> tuple[Any, bool]:
        # For a slice of a tensor that has no memory, DLPack would give its offset as the address.
        try:
            storage = array.untyped_storage()
            has_memory = storage.data_ptr() != 0
        except RuntimeError:
            storage, has_memory = None, False
        if not has_memory and array.numel():
            raise Error(
                "the tensor has no dense memory of its own: it is fake, sparse, freed, or wrapped "
                "by a transform or subclass; import opdock.torch and call the op in torch.ops"
            )
        if array.requires_grad:
            array = array.detach()
        is_copy = hasattr(storage, _HIDDEN_COPY)
        # These bits change the values, but not the memory that DLPack hands out.
        if array.is_conj() or array.is_neg():
            if is_written:
                raise Error("a lazily conjugated or negated tensor can't be written to")
            array, is_copy = array.resolve_conj().resolve_neg(), True
        return super().unwrap(array, is_written)[0], is_copy

    def capsule_stream(self, array: Any) -> int:
        """PyTorch before 2.10 has no exchange table, and its capsules wait for no stream."""
        cuda = sys.modules["torch"].cuda
        return int(cuda.current_stream(array.device).cuda_stream) if array.is_cuda else 0

    def as_view(self, array: Any, base: Any) -> Any:
        """Only torch's own views share their base's storage and version."""
        is_torch = isinstance(array, sys.modules["torch"].Tensor)
        if not is_torch or not array.numel():
            return array
        if (array.data_ptr(), array.dtype) == (base.data_ptr(), base.dtype):
            return base.detach().as_strided(array.shape, array.stride())
        setattr(array.untyped_storage(), _HIDDEN_COPY, True)
        return array

    def note_write(self, array: Any) -> None:
        sys.modules["torch"].autograd.graph.increment_version(array)


def is_hidden_copy(tensor: Any) -> bool:
    return hasattr(tensor.untyped_storage(), _HIDDEN_COPY)


def _is_fx_tracing() -> bool:
    proxy_tensor = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return proxy_tensor is not None and proxy_tensor.get_proxy_mode() is not None


class Paddle(Library):
    def refuse_tracked(self, array: Any) -> None:
        if not array.stop_gradient and sys.modules["paddle"].is_grad_enabled():
            raise Error(
                "the tensor needs a gradient, but Paddle would not record this call; import "
                "opdock.paddle and call the op in opdock.paddle.ops, or pass the tensor's detach()"
            )

    def unwrap(self, array: Any, is_written: bool) -> tuple[Any, bool]:
        # paddle.jit.to_static crashes the process where it rewrites a call of super().
        return Library.unwrap(self, array if array.stop_gradient else array.detach(), is_written)

    def note_write(self, array: Any) -> None:
        array._bump_inplace_version()


class Jax(Library):
    is_immutable = True

    def unwrap(self, array: Any, is_written: bool) -> tuple[Any, bool]:
        if is_written:
            raise Error("a JAX array is immutable, and can't be written to")
        return super().unwrap(array, is_written)

    def wrap(self, tensor: _Result, like: Any) -> Any:
        array = like.__array_namespace__().from_dlpack(_LegacyExporter(tensor))
        # DLPack knows one CPU, and JAX may have several devices on it.
        device = like.device
        if tensor.device == "cpu" == device.platform and array.device != device:
            return array.to_device(device)
        return array


class _LegacyExporter:
    """Lends even a read-only tensor in a legacy capsule, for a library that never writes."""

    def __init__(self, tensor: _Result) -> None:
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
    if "paddle" in packages:
        return Paddle()
    return Jax() if packages & {"jax", "jaxlib"} else Library()


@functools.lru_cache
def exchange_table(kind: type) -> object | None:
    """The capsule of C functions with which a type can spare us its Python methods."""
    return getattr(kind, "__dlpack_c_exchange_api__", None)


def unwrap(array: Any, is_written: bool) -> tuple[object, bool] | None:
    """What to read the array from and whether it is read-only; None if it is not an array."""
    library = _library_of(array.__class__)
    if library is None:
        return None
    library.refuse_tracked(array)
    return library.unwrap(array, is_written)


def refuse_tracked(value: Any) -> None:
    if library := _library_of(value.__class__):
        library.refuse_tracked(value)


def is_immutable(array: Any) -> bool:
    if isinstance(array, _native.TensorHandle):
        return array.is_constant
    library = _library_of(array.__class__)
    return library is not None and library.is_immutable


def capsule_stream(array: Any) -> int:
    library = _library_of(array.__class__)
    return library.capsule_stream(array) if library else 0


def wrap(tensor: _Result, like: Any) -> Any:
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
    if isinstance(array, _native.TensorHandle):
        array._lender = base._lender if isinstance(base, _native.TensorHandle) else base
        return array
    library = _library_of(base.__class__)
    return library.as_view(array, base) if library else array


def note_write(array: Any) -> None:
    if library := _library_of(array.__class__):
        library.note_write(array)


@functools.cache
def numpy_bfloat16() -> Any:
    """NumPy has no bfloat16 of its own, so this is None without ml_dtypes."""
    import numpy

    try:
        import ml_dtypes
    except ImportError:
        return None
    return numpy.dtype(ml_dtypes.bfloat16)
