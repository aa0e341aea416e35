"""Serves reference functions to `opdock check` and `opdock bench`, which are C++ programs.

A request and its reply are each a line of JSON, followed by the elements of the arrays that the
line describes as {"dtype": "float32", "shape": [2, 3]}.

    request  {"op": NAME, "args": {NAME: VALUE}, "outputs": COUNT, "seconds": 0}
    reply    {"outputs": [[ARRAY...]...], "leaves_range": BOOL}, or {"error": TEXT}

If "seconds" is above 0, the function is timed for that long, and the reply is {"seconds": TIME}.

For `--reference`, the program runs this file as a script: `(OP FILE.py:FUNCTION)... -- COMMAND`.
So it imports nothing from opdock.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import json
import math
import os
import runpy
import socket
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

import numpy as np

Reference = Callable[..., Any]


def _read_argument(value: Any, elements: IO[bytes], widens: bool) -> Any:
    if isinstance(value, list):
        return [_read_argument(item, elements, widens) for item in value]
    if not isinstance(value, dict):
        return value
    if number := value.get("number"):  # one that JSON lacks
        return float(number)
    dtype = np.dtype(value["dtype"])
    array = np.frombuffer(elements.read(math.prod(value["shape"]) * dtype.itemsize), dtype)
    if widens and dtype.kind in "fc":
        dtype = np.promote_types(dtype, np.float64)
    return array.reshape(value["shape"]).astype(dtype)


def _bind(function: Reference, args: dict[str, Any]) -> Callable[[], Any]:
    """Passes the arguments by position, and by name those that find no position."""
    count = len(args)
    with contextlib.suppress(ValueError):  # a function in C may have no signature
        parameters = inspect.signature(function).parameters.values()
        if not any(each.kind == each.VAR_POSITIONAL for each in parameters):
            count = sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
    items = list(args.items())
    return functools.partial(function, *dict(items[:count]).values(), **dict(items[count:]))


def _time(call: Callable[[], Any], seconds: float) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        call()
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds or count == 0:
            call()
            count += 1
    return {"seconds": elapsed / count}


def _as_arrays(output: Any) -> list[Any]:
    is_list = isinstance(output, (list, tuple)) and not any(map(np.isscalar, output))
    arrays = [] if output is None else [*map(np.asarray, output if is_list else [output])]
    for array in arrays:
        if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
            raise TypeError(f"it returns an array of {array.dtype}, which is not a tensor's dtype")
    return [array.astype(array.dtype.newbyteorder("="), copy=False) for array in arrays]


def _evaluate(call: Callable[[], Any], count: int, elements: IO[bytes]) -> dict[str, Any]:
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="warn"):
        warnings.simplefilter("always")
        result = call()
    remarks = [str(each.message) for each in caught]
    if "invalid value encountered in cast" in remarks:
        raise ValueError("it casts a float to an integer that can't hold it")
    if result is None:
        raise TypeError("it returns None")
    given = result if count > 1 and isinstance(result, (list, tuple)) else [result]
    if len(given) > count:
        raise TypeError(f"it returns {len(given)} outputs, and the op has {count}")
    outputs = [*map(_as_arrays, given)] + [[]] * (count - len(given))
    elements.writelines(array.tobytes() for arrays in outputs for array in arrays)
    return {
        "outputs": [[{"dtype": a.dtype.name, "shape": a.shape} for a in each] for each in outputs],
        "leaves_range": any(each.startswith(("overflow", "underflow")) for each in remarks),
    }


def _answer(request: IO[bytes], references: Mapping[str, Reference]) -> bytes:
    elements = io.BytesIO()
    try:
        header = json.loads(request.readline())
        seconds = header["seconds"]
        args = {
            name: _read_argument(value, request, widens=not seconds)
            for name, value in header["args"].items()
        }
        call = _bind(references[header["op"]], args)
        reply = _time(call, seconds) if seconds else _evaluate(call, header["outputs"], elements)
    except Exception as error:
        reply = {"error": f"{type(error).__name__}: {error}"}
    return json.dumps(reply).encode() + b"\n" + elements.getvalue()


def run_with_references(
    command: Sequence[str],
    references: Mapping[str, Reference],
    environment: Mapping[str, str],
    output: int | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Runs the program, and calls the functions for it on this thread until it ends."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        path = os.path.join(folder, "socket")
        listener.bind(path)
        listener.listen()
        environment = {**environment, "OPDOCK_REFERENCE_SOCKET": path}
        program = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        printed: list[bytes] = []

        def wait() -> None:
            printed.extend(program.communicate())
            listener.shutdown(socket.SHUT_RDWR)  # which ends accept()

        waiter = threading.Thread(target=wait)
        waiter.start()
        try:
            with contextlib.suppress(OSError):
                while True:
                    with listener.accept()[0] as peer, contextlib.suppress(ConnectionError):
                        with peer.makefile("rb") as request:
                            reply = _answer(request, references)
                        peer.sendall(reply)
        finally:
            program.kill()
            waiter.join()
    return subprocess.CompletedProcess(command, program.returncode, *printed)


def _load(file: str, name: str) -> Reference:
    sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
    try:
        function: Reference | None = runpy.run_path(file).get(name)
    except OSError as error:
        sys.exit(f"opdock: --reference: {error}")
    if function is None or not callable(function):
        sys.exit(f"opdock: --reference: {file} defines no function {name} at its top level")
    return function


def _main(words: list[str]) -> int:
    # This folder's packages torch and jax would hide the real ones.
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(os.path.realpath(__file__))]
    end = words.index("--")
    # The program's report is all that goes to standard output.
    with contextlib.redirect_stdout(sys.stderr):
        places = zip(words[:end:2], words[1:end:2], strict=True)
        references = {op: _load(*place.rsplit(":", 1)) for op, place in places}
        return run_with_references(words[end + 1 :], references, os.environ).returncode


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
