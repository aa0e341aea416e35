"""Keeps torch's dispatcher up to date with the default runtime."""

from __future__ import annotations

import threading

from opdock._errors import Error, warn
from opdock._runtime import default_runtime
from opdock.torch import _compile_cache
from opdock.torch._import_hook import when_imported
from opdock.torch._operator import Operator


class Registry:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        # An op that is gone stays here, and a call of it fails with opdock's error.
        self._operators: dict[str, Operator] = {}
        self._has_dtensor = False

    def start(self) -> None:
        default_runtime._catalog.watch(self._follow)
        when_imported("torch.distributed.tensor", self._serve_dtensor)

    def _follow(self, names: frozenset[str]) -> None:
        operators = self._operators
        problems = []
        with self._lock:
            for name in sorted(names):
                try:
                    if name not in operators:
                        operators[name] = Operator(default_runtime.ops[name], operators)
                    operators[name].refresh()
                except (Error, RuntimeError, ValueError) as error:
                    problems.append(f"{name} is left out of torch.ops: {error}")
            _compile_cache.note_ops(operators[name].info for name in names & operators.keys())
            if self._has_dtensor:
                self._serve_dtensor()
        for problem in problems:
            warn(problem)

    def _serve_dtensor(self) -> None:
        from opdock.torch._dtensor import add_handlers

        with self._lock:
            self._has_dtensor = True
            for operator in self._operators.values():
                add_handlers(operator)
