"""Arithmetic on sizes that have names.

A size is a polynomial, so that `(n + 1) * 2 - 2` and `n + n` are the same size, "2*n". What no
polynomial can say, such as `n // 2`, becomes a variable of its own, named by its text.
"""

from __future__ import annotations

import ast
import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from opdock._errors import Error

Dim = int | str | None
Monomial = tuple[str, ...]  # sorted variables, repeated for powers
Symbol = TypeVar("Symbol")

UNKNOWN_DIM = -1
NO, YES, UNKNOWN = range(3)


@dataclass(frozen=True)
class Size:
    terms: tuple[tuple[Monomial, int], ...]  # highest degree first; no coefficient is 0

    @staticmethod
    def sum_of(terms: Iterable[tuple[Monomial, int]]) -> Size:
        total: Counter[Monomial] = Counter()
        for monomial, coefficient in terms:
            total[tuple(sorted(monomial))] += coefficient
        ordered = sorted(total.items(), key=lambda term: (-len(term[0]), term[0]))
        return Size(tuple(term for term in ordered if term[1] != 0))

    @staticmethod
    def of(value: int | str) -> Size:
        """A number or one variable."""
        return Size.sum_of([((value,), 1) if isinstance(value, str) else ((), value)])

    @property
    def number(self) -> int | None:
        has_variables = any(monomial for monomial, _ in self.terms)
        return None if has_variables else sum(coefficient for _, coefficient in self.terms)

    def __add__(self, other: Size) -> Size:
        return Size.sum_of(self.terms + other.terms)

    def __sub__(self, other: Size) -> Size:
        return self + other * Size.of(-1)

    def __mul__(self, other: Size) -> Size:
        return Size.sum_of((m + n, a * b) for m, a in self.terms for n, b in other.terms)

    def __floordiv__(self, other: Size) -> Size:
        quotient, rest = self._divide(other)
        return quotient + rest._combine("//", operator.floordiv, other)

    def __mod__(self, other: Size) -> Size:
        return self._divide(other)[1]._combine("%", operator.mod, other)

    def _divide(self, divisor: Size) -> tuple[Size, Size]:
        """Long division, as far as it is exact: self is quotient * divisor + rest."""
        if not divisor.terms:
            raise Error(f"the size {self} is divided by zero")
        leading, factor = divisor.terms[0]
        quotient, rest = Size(()), self
        while divisible := [
            (tuple((Counter(monomial) - Counter(leading)).elements()), coefficient // factor)
            for monomial, coefficient in rest.terms
            if Counter(leading) <= Counter(monomial) and coefficient % factor == 0
        ]:
            step = Size.sum_of(divisible[:1])
            quotient, rest = quotient + step, rest - step * divisor
        return quotient, rest

    def _combine(self, sign: str, function: Callable[[int, int], int], other: Size) -> Size:
        if not self.terms:
            return self
        if self.number is not None and other.number is not None:
            return Size.of(function(self.number, other.number))
        return Size.of(f"({self._as_operand()}{sign}{other._as_operand()})")

    def _as_operand(self) -> str:
        text = str(self)
        return text if text.isidentifier() or text.isdigit() else f"({text})"

    def broadcast(self, other: Size) -> Size:
        """The one that is not 1."""
        if self == other or other.number == 1:
            return self
        if self.number == 1 or other.number is not None:
            return other
        if self.number is not None:
            return self
        return Size.of("broadcast({}, {})".format(*sorted([str(self), str(other)])))

    def __str__(self) -> str:
        text = ""
        for monomial, coefficient in sorted(self.terms, key=lambda term: term[1] < 0):
            factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
            sign = (" - " if text else "-") if coefficient < 0 else " + " if text else ""
            text += sign + "*".join([*factors, *monomial])
        is_one_variable = [(len(monomial), count) for monomial, count in self.terms] == [(1, 1)]
        return text[1:-1] if is_one_variable and text.startswith("(") else text or "0"


# In the order of OPDOCK_DIM_*.
_OPERATIONS: dict[type[ast.AST], Callable[[Size, Size], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Call: Size.broadcast,
}


def parse(text: str) -> Size:
    """Reads what str(size) writes."""

    def read(node: ast.AST) -> Size:
        match node:
            case ast.Name(name):
                return Size.of(name)
            case ast.Constant(int(number)):
                return Size.of(number)
            case ast.UnaryOp(ast.USub(), operand):
                return Size(()) - read(operand)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATIONS:
                return _OPERATIONS[type(sign)](read(left), read(right))
            case ast.Call(ast.Name("broadcast"), [left, right], []):
                return read(left).broadcast(read(right))
        raise SyntaxError

    try:
        return read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError):
        raise Error(
            f"the size {text!r} is neither a name nor names and integers with + - * // %"
        ) from None


def to_dim(size: Size) -> int | str:
    number = size.number
    if number is not None and not 0 <= number < 2**63:
        raise Error(f"a size can't be {number}")
    return str(size) if number is None else number


class SymbolCodes(ABC, Generic[Symbol]):
    """Gives each symbol of one inference the number by which opdock knows it: see OpdockSymbols."""

    def __init__(self) -> None:
        self._symbols: list[Symbol] = []
        self._codes: dict[Hashable, int] = {}

    @abstractmethod
    def apply(self, operation: int, a: int, b: int) -> int: ...

    @abstractmethod
    def equal(self, a: int, b: int) -> int: ...

    def name(self, code: int) -> str:
        return str(self.symbol_of(code))

    def code_of(self, symbol: Symbol, key: Hashable) -> int:
        """Symbols with equal keys are the same."""
        if key not in self._codes:
            self._codes[key] = UNKNOWN_DIM - 1 - len(self._symbols)
            self._symbols.append(symbol)
        return self._codes[key]

    def symbol_of(self, code: int) -> Symbol:
        return self._symbols[UNKNOWN_DIM - 1 - code]


class SymbolTable(SymbolCodes[Size]):
    """For sizes that are written as text."""

    def encode(self, dim: Dim) -> int:
        if isinstance(dim, str):
            return self._encode_size(parse(dim))
        return UNKNOWN_DIM if dim is None else dim

    def decode(self, code: int) -> Dim:
        return None if code == UNKNOWN_DIM else to_dim(self._size_of(code))

    def apply(self, operation: int, a: int, b: int) -> int:
        function = list(_OPERATIONS.values())[operation]
        return self._encode_size(function(self._size_of(a), self._size_of(b)))

    def equal(self, a: int, b: int) -> int:
        difference = self._size_of(a) - self._size_of(b)
        if difference.number is None:
            return UNKNOWN
        return YES if difference.number == 0 else NO

    def _encode_size(self, size: Size) -> int:
        return dim if isinstance(dim := to_dim(size), int) else self.code_of(size, size)

    def _size_of(self, code: int) -> Size:
        return Size.of(code) if code >= 0 else self.symbol_of(code)
