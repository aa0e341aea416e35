"""opdock's ops as custom ops of ONNX Runtime."""

from __future__ import annotations

import ctypes
import functools
from typing import Any, TypeVar

from opdock._errors import Error
from opdock._installation import PREFIX
from opdock._runtime import default_runtime

_LIBRARY = PREFIX / "lib/libopdock_onnxruntime.so"

Options = TypeVar("Options")


def register(session_options: Options) -> Options:
    """Lets sessions with these options run nodes of the domain "ai.opdock", and returns them.

        options = opdock.onnx.register(onnxruntime.SessionOptions())
        session = onnxruntime.InferenceSession("model.onnx", options)

    The ops are those of `opdock.ops`, whenever they are loaded, and a reload reaches sessions that
    exist.
    """
    register_library = getattr(session_options, "register_custom_ops_library", None)
    if register_library is None:
        kind = type(session_options).__name__
        raise Error(f"register: expected onnxruntime.SessionOptions, but got {kind}")
    _share_runtime()
    register_library(str(_LIBRARY))
    return session_options


@functools.cache
def _share_runtime() -> None:
    if not _LIBRARY.exists():
        message = "this opdock was built without the headers of ONNX Runtime, and so can't serve it"
        raise Error(message, "unimplemented")
    # A PyDLL keeps the GIL, without which no session is created.
    library: Any = ctypes.PyDLL(str(_LIBRARY))
    library.opdock_onnxruntime_use_runtime.restype = None
    library.opdock_onnxruntime_update_options.restype = ctypes.c_void_p
    library.opdock_error_message.restype = ctypes.c_char_p
    library.opdock_onnxruntime_use_runtime(ctypes.c_void_p(default_runtime._handle.address()))

    def update_options(_names: object) -> None:
        if error := ctypes.c_void_p(library.opdock_onnxruntime_update_options()):
            message = library.opdock_error_message(error).decode(errors="replace")
            library.opdock_error_release(error)
            raise Error(message, "failed")

    default_runtime._catalog.watch(update_options)
