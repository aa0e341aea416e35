"""Keeps torch's dispatcher up to date with the default runtime."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from opdock._errors import Error, warn
from opdock._op import Op
from opdock._runtime import default_runtime
from opdock._schema import OpInfo
from opdock.torch import _compile_cache, _exclusive, _private
from opdock.torch._import_hook import when_imported
from opdock.torch._kernels import Definition
from opdock.torch._native import Declaration
from opdock.torch._operator import Operator


def _describe(op: Op) -> tuple[OpInfo, Declaration]:
    """Both are of one version of the op, even if another thread is reloading."""
    while True:
        info = op._handle.describe()
        declaration = Declaration(op._handle.runtime, info.name)
        if op._handle.describe() is info:
            return info, declaration


class Registry:
    def __init__(self) -> None:
        self._ops: dict[str, Op] = {}
        # By an op's name, then by the digest of its schema.
        self._defined: dict[str, dict[str, Operator]] = {}
        # An operator that is left out of torch.ops has none.
        self._definitions: dict[Operator, Definition] = {}
        # Those in force. An op that is gone stays here, and a call of it fails with opdock's error.
        self._operators: dict[str, Operator] = {}
        self._problems: list[str] = []
        # None until the program has imported DTensor.
        self._dtensor_handlers: dict[Any, Any] | None = None

    def start(self) -> None:
        default_runtime._catalog.watch(self._follow)
        when_imported("torch.distributed.tensor", self._start_dtensor)

    def _follow(self, names: frozenset[str]) -> None:
        for name in names.difference(self._ops):
            with contextlib.suppress(Error):  # a later reload has removed it
                self._ops[name] = default_runtime.ops[name]
        _exclusive.run_exclusively(functools.partial(self._update, names))
        _compile_cache.drop_outdated_graphs()
        self._serve_dtensor()
        problems, self._problems = self._problems, []
        for problem in problems:
            warn(problem)

    def _update(self, names: frozenset[str]) -> None:
        infos, declarations = {}, {}
        for name in sorted(names.intersection(self._ops)):
            with contextlib.suppress(Error):  # a later reload has removed it
                infos[name], declarations[name] = _describe(self._ops[name])
        versions = _compile_cache.versions_of(infos)
        for name, info in infos.items():
            op, declaration = self._ops[name], declarations[name]
            defined, digest = self._defined.setdefault(name, {}), declaration.digest
            if digest not in defined:
                operator = defined[digest] = Operator(op, info, declaration, self._operators)
                try:
                    self._definitions[operator] = Definition(operator, digest, len(defined) == 1)
                except (RuntimeError, ValueError) as error:
                    self._problems.append(f"{name} is left out of torch.ops: {error}")
            operator = defined[digest]
            if operator in self._definitions:
                self._definitions[operator].activate(info)
            operator.version = versions[name]
            operator.info = info
            if (previous := self._operators.get(name, operator)) is not operator:
                previous.version = None
            self._operators[name] = operator
        _compile_cache.note_versions(versions)

    def _start_dtensor(self) -> None:
        feature, self._dtensor_handlers = _private.dtensor_handlers()
        if not feature:
            warn(feature.refusal("DTensors"))
        self._serve_dtensor()

    def _serve_dtensor(self) -> None:
        if (handlers := self._dtensor_handlers) is None:
            return
        from opdock.torch._dtensor import handlers_of

        def add_all() -> None:
            for operator in self._operators.values():
                handlers.update(handlers_of(operator))

        _exclusive.run_exclusively(add_all)
