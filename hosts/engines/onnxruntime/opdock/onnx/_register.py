"""opdock's ops as custom ops of ONNX Runtime."""

from __future__ import annotations

import ctypes
import functools
import importlib.metadata
import sys
from typing import Any, TypeVar

from opdock._errors import Error
from opdock._installation import PREFIX
from opdock._runtime import default_runtime

_LIBRARY = PREFIX / "lib/libopdock_onnxruntime.so"

Options = TypeVar("Options")


def require_recent_release() -> None:
    """Refuses an ONNX Runtime that is imported or installed, and too old. It need not be there."""
    if "onnxruntime" in sys.modules:
        versions = [getattr(sys.modules["onnxruntime"], "__version__", None)]
    else:
        names = ("onnxruntime", "onnxruntime-gpu")
        versions = [
            d.version for name in names for d in importlib.metadata.distributions(name=name)
        ]
    if versions and versions[0] and tuple(map(int, versions[0].split(".")[:2])) < (1, 24):
        message = f"opdock needs ONNX Runtime 1.24 or newer, but this is {versions[0]}; upgrade it"
        raise ImportError(message)


def register(session_options: Options) -> Options:
    """Lets sessions with these options run nodes of the domain "ai.opdock", and returns them.

        options = opdock.onnx.register(onnxruntime.SessionOptions())
        session = onnxruntime.InferenceSession("model.onnx", options)

    The ops are those of `opdock.ops`, whenever they are loaded, and a reload reaches sessions that
    exist. The options' `execution_order` becomes PRIORITY_BASED, which follows the model's order.
    """
    check_options(session_options, "register")
    add_library(session_options)
    # The default order goes back from the outputs, and so swaps independent effectful nodes.
    options: Any = session_options
    options.execution_order = type(options.execution_order).PRIORITY_BASED
    return session_options


def check_options(session_options: object, function: str) -> None:
    if not hasattr(session_options, "register_custom_ops_library"):
        kind = type(session_options).__name__
        raise Error(f"{function}: expected onnxruntime.SessionOptions, but got {kind}")


def add_library(session_options: Any) -> None:
    """Has ONNX Runtime call the library's RegisterCustomOps with these options."""
    library()
    session_options.register_custom_ops_library(str(_LIBRARY))


def check(error: int | None) -> None:
    """Raises the OpdockError at that address, if there is one."""
    if error:
        message = library().opdock_error_message(ctypes.c_void_p(error)).decode(errors="replace")
        library().opdock_error_release(ctypes.c_void_p(error))
        raise Error(message, "failed")


@functools.cache
def library() -> Any:
    """libopdock_onnxruntime.so, which from now on uses the default runtime."""
    if not _LIBRARY.exists():
        message = "this opdock was built without the headers of ONNX Runtime, and so can't serve it"
        raise Error(message, "unimplemented")
    # A PyDLL keeps the GIL, without which no session is created.
    loaded: Any = ctypes.PyDLL(str(_LIBRARY))
    loaded.opdock_onnxruntime_use_runtime.restype = None
    loaded.opdock_onnxruntime_update_options.restype = ctypes.c_void_p
    loaded.opdock_onnxruntime_report.restype = ctypes.c_void_p
    loaded.opdock_error_message.restype = ctypes.c_char_p
    loaded.opdock_onnxruntime_use_runtime(ctypes.c_void_p(default_runtime._handle.address()))
    default_runtime._catalog.watch(lambda _: check(loaded.opdock_onnxruntime_update_options()))
    return loaded
