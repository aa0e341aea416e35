"""Runs ONNX's own ops on opdock's kernels, in ONNX Runtime."""

from __future__ import annotations

import ctypes
import functools
import inspect
import itertools
import sys
import weakref
from collections.abc import Iterable
from typing import Any

from opdock._attributes import Path, encode_path
from opdock._errors import Error, warn
from opdock._substitution import Report, check_ops, check_policy, mapped_types
from opdock.onnx._register import Options, add_library, check, check_options, library

_CPU_PROVIDER = "CPUExecutionProvider"
# What get_available_providers() gives on a machine with no accelerator.
_LEAVE_NODES_TO_CPU = {_CPU_PROVIDER, "AzureExecutionProvider"}
_REPORT_JSON = 1

# The name of each set of options' report.
_names: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
_numbers = itertools.count()


def substitute(
    session_options: Options,
    ops: Iterable[str] | str | None = None,
    policy: str = "faster",
    *,
    verify: bool = True,
) -> Options:
    """Runs ONNX's own ops on opdock's kernels in sessions with these options, and returns them.

        options = opdock.onnx.substitute(onnxruntime.SessionOptions())
        session = onnxruntime.InferenceSession("model.onnx", options)

    Each kernel's results are first compared with ONNX Runtime's on a node's inputs. A kernel whose
    results differ is never used.

    ops: limits this to some of ONNX's ops, such as "MatMul", or of opdock's, such as "softmax".
    policy: "faster" uses a kernel only if it also beats ONNX Runtime's in a timed run. "always"
        uses every kernel that is right.
    verify: False skips the comparison, to test a mapping on its own.
    """
    check_options(session_options, "substitute")
    if session_options in _names:
        raise Error("substitute: these options substitute already; make new ones")
    entries = {"policy": check_policy(policy), "verify": "1" if verify else "0"}
    if (names := check_ops(ops, mapped_types("onnx"))) is not None:
        entries["ops"] = ",".join(names)
    entries["name"] = f"python {next(_numbers)}"
    _prepare()
    options: Any = session_options
    for key, value in entries.items():
        options.add_session_config_entry("opdock." + key, value)
    had_providers = options.has_providers()
    add_library(options)
    if not had_providers:
        # Otherwise each session warns that some nodes fall back to a provider that nobody chose.
        devices = sys.modules["onnxruntime"].get_ep_devices()
        options.add_provider_for_devices([d for d in devices if d.ep_name == _CPU_PROVIDER][:1], {})
    name = _names[options] = entries["name"].encode()
    forget: Any = weakref.finalize(options, library().opdock_onnxruntime_forget_report, name)
    forget.atexit = False
    return session_options


def report(session_options: object, profile: Path | None = None) -> Report:
    """Says which kernel has served each of ONNX's ops under these options, or why none has.

    `profile` is the path that a session's `end_profiling()` returns. With it, the report also has
    the times of the ops that have no kernel.
    """
    check_options(session_options, "report")
    if session_options not in _names:
        raise Error("report: expected options that opdock.onnx.substitute has returned")
    texts: list[bytes] = []
    write = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)(lambda _, x: texts.append(x))
    path = None if profile is None else encode_path(profile)
    name = _names[session_options]
    check(library().opdock_onnxruntime_report(name, path, _REPORT_JSON, write, None))
    return Report.from_json(texts[0])


@ctypes.CFUNCTYPE(None, ctypes.c_char_p)  # type: ignore[untyped-decorator]
def _warn(message: bytes) -> None:
    warn(message.decode(errors="replace"))


@functools.cache
def _prepare() -> None:
    """ONNX Runtime drops the options' providers if a session names any, even only the CPU's."""
    library().opdock_onnxruntime_on_warning(_warn)
    session_type = sys.modules["onnxruntime"].InferenceSession
    create = session_type.__init__

    @functools.wraps(create)
    def create_with_opdock(*args: Any, **keywords: Any) -> None:
        call = inspect.signature(create).bind(*args, **keywords)
        given = call.arguments
        if (options := given.get("sess_options")) is not None and options in _names:
            providers = given.get("providers") or []
            others = {p if isinstance(p, str) else p[0] for p in providers} - _LEAVE_NODES_TO_CPU
            if options.optimized_model_filepath:
                warn("nothing is substituted in a session that saves its optimised model")
                given["providers"] = providers or [_CPU_PROVIDER]
            elif others:
                warn(f"nothing is substituted in a session that names {', '.join(sorted(others))}")
            else:
                given["providers"] = given["provider_options"] = None
        create(*call.args, **call.kwargs)

    session_type.__init__ = create_with_opdock
