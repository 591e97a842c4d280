"""Integer expressions in a normal form, so that equal ones compare equal."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import add, floordiv, mod, mul, sub


@dataclass(frozen=True)
class Compound:
    """An operation that a polynomial cannot express: `//`, `%`, `min` or `max`."""

    operator: str
    operands: tuple[Size, ...]

    @property
    def is_infix(self) -> bool:
        return self.operator in ("//", "%")

    def __str__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    @cached_property
    def _text(self) -> str:
        if not self.is_infix:
            return f"{self.operator}({', '.join(map(str, self.operands))})"
        left, right = self.operands
        left_text = str(left) if len(left.terms) < 2 else f"({left})"
        return f"{left_text} {self.operator} {right if right.is_primary else f'({right})'}"


# A string is a symbol, or source text that needs no parentheses.
Atom = str | Compound
_Product = tuple[Atom, ...]


@dataclass(frozen=True)
class Size:
    """A polynomial over atoms. `str` gives it as Python."""

    terms: tuple[tuple[_Product, int], ...] = ()

    @classmethod
    def of(cls, value: Size | Atom | int) -> Size:
        if isinstance(value, Size):
            return value
        return cls._sum([((), value) if isinstance(value, int) else ((value,), 1)])

    @classmethod
    def _sum(cls, terms: Iterable[tuple[_Product, int]]) -> Size:
        total: dict[_Product, int] = {}
        for product, factor in terms:
            key = tuple(sorted(product, key=str)) if len(product) > 1 else product
            total[key] = total.get(key, 0) + factor
        kept = (term for term in total.items() if term[1])
        return cls(tuple(sorted(kept, key=lambda t: (not t[0], [str(atom) for atom in t[0]]))))

    def __add__(self, other: Size | int) -> Size:
        return Size._sum([*self.terms, *Size.of(other).terms])

    def __sub__(self, other: Size | int) -> Size:
        return self + -Size.of(other)

    def __neg__(self) -> Size:
        return self * -1

    def __mul__(self, other: Size | int) -> Size:
        return Size._sum((a + b, m * n) for a, m in self.terms for b, n in Size.of(other).terms)

    def __floordiv__(self, other: Size | int) -> Size:
        divisor = Size.of(other)
        if (quotient := self.divided_by(divisor)) is not None:
            return quotient
        if number := divisor.constant:
            whole = (self - self.offset).divided_by(divisor)
            if whole is not None:
                return whole + self.offset // number
        elif multiples := [term for term in self.terms if Size((term,)).divided_by(divisor)]:
            whole = Size(tuple(multiples))
            return (self - whole) // divisor + whole // divisor
        return Size.of(Compound("//", (self, divisor)))

    def __mod__(self, other: Size | int) -> Size:
        if self.constant is not None and (number := Size.of(other).constant):
            return Size.of(self.constant % number)
        return Size.of(Compound("%", (self, Size.of(other))))

    def divided_by(self, divisor: Size) -> Size | None:
        """The quotient, where the divisor is one term and goes into every term."""
        if len(divisor.terms) != 1:
            return None
        (atoms, number), quotient = divisor.terms[0], []
        for product, factor in self.terms:
            rest = list(product)
            for atom in atoms:
                if atom not in rest:
                    return None
                rest.remove(atom)
            if factor % number:
                return None
            quotient.append((tuple(rest), factor // number))
        return Size._sum(quotient)

    @property
    def offset(self) -> int:
        return dict(self.terms).get((), 0)

    @property
    def constant(self) -> int | None:
        return None if any(product for product, _ in self.terms) else self.offset

    @property
    def is_primary(self) -> bool:
        """Whether its text can stand anywhere without parentheses."""
        match self.terms:
            case [((atom,), 1)]:
                return not (isinstance(atom, Compound) and atom.is_infix)
        return self.constant is not None and self.constant >= 0

    def atoms(self) -> Iterator[Atom]:
        """Its atoms, and those inside them."""
        for product, _ in self.terms:
            for atom in product:
                yield atom
                for operand in atom.operands if isinstance(atom, Compound) else ():
                    yield from operand.atoms()

    def split(self, symbol: str) -> tuple[Size, Size] | None:
        """`a` and `b` such that this is `a * symbol + b`, if it is linear in the symbol."""
        rest = Size(tuple(term for term in self.terms if symbol not in term[0]))
        slope = (self - rest).divided_by(Size.of(symbol))
        if slope is None or symbol in (*slope.atoms(), *rest.atoms()):
            return None
        return slope, rest

    def substitute(self, replace: Callable[[str], Size | None]) -> Size:
        total = Size()
        for product, factor in self.terms:
            term = Size.of(factor)
            for atom in product:
                if isinstance(atom, Compound):
                    term *= combine(atom.operator, [o.substitute(replace) for o in atom.operands])
                else:
                    term *= replace(atom) or Size.of(atom)
            total += term
        return total

    def __str__(self) -> str:
        text = ""
        for product, factor in sorted(self.terms, key=lambda term: term[1] < 0):
            if text:
                text += " + " if factor > 0 else " - "
            elif factor < 0:
                text = "-"
            # A leading minus binds tighter than `//`, and a factor would join its left side.
            bare = len(product) == 1 and abs(factor) == 1 and text != "-"
            parts = [str(a) if bare or Size.of(a).is_primary else f"({a})" for a in product]
            if abs(factor) != 1 or not product:
                parts.insert(0, str(abs(factor)))
            text += " * ".join(parts)
        return text or "0"


ZERO, ONE = Size.of(0), Size.of(1)
_BINARY = {"+": add, "-": sub, "*": mul, "//": floordiv, "%": mod}


def combine(operator: str, operands: Sequence[Size]) -> Size:
    """Apply `+`, `-`, `*`, `//`, `%`, `min` or `max`."""
    if operator in ("min", "max"):
        distinct = tuple(dict.fromkeys(operands))
        if all((operand - distinct[0]).constant is not None for operand in distinct):
            return (min if operator == "min" else max)(distinct, key=lambda size: size.offset)
        return Size.of(Compound(operator, distinct))
    left, right = operands
    result: Size = _BINARY[operator](left, right)
    return result


def product(sizes: Iterable[Size]) -> Size:
    total = ONE
    for size in sizes:
        total *= size
    return total


def never_negative(size: Size, known: Sequence[Size] = (), depth: int = 4) -> bool:
    """Whether a size is certainly 0 or more, given that each of `known` is.

    Symbols that start with `s` or `t` are sizes of tensors, so they are too.
    """
    return _never_negative(size, tuple(dict.fromkeys(known)), depth)


@lru_cache(maxsize=20_000)
def _never_negative(size: Size, known: tuple[Size, ...], depth: int) -> bool:
    doubtful = [
        (atoms, factor)
        for atoms, factor in size.terms
        if factor < 0 or not all(_atom_never_negative(a, known, min(depth, 1)) for a in atoms)
    ]
    if not doubtful or depth == 0:
        return not doubtful
    # Any proof has to cancel each doubtful term, so it may as well start with the largest.
    term = Size((max(doubtful, key=lambda term: len(term[0])),))
    return any(
        _never_negative(size - multiple * fact, known, depth - 1)
        for fact in (*known, *_implied(size, known))
        for multiple in _cancelling(term, fact)
        if _never_negative(multiple, known, 0)
    )


def _cancelling(term: Size, fact: Size) -> Iterator[Size]:
    """What to multiply a fact by, so that it has a term in it."""
    for atoms, factor in fact.terms:
        # A fact's constant goes into nearly any term, which would only make that longer.
        if (atoms or term.constant) and (multiple := term.divided_by(Size(((atoms, factor),)))):
            yield multiple


@lru_cache(maxsize=20_000)
def _atom_never_negative(atom: Atom, known: tuple[Size, ...], depth: int) -> bool:
    if isinstance(atom, str) and atom[0] in "st":
        return True
    if any((gap := (Size.of(atom) - fact).constant) is not None and gap >= 0 for fact in known):
        return True
    if isinstance(atom, str):
        return False
    # Facts about the atom itself would lead back here.
    others = tuple(fact for fact in known if atom not in fact.atoms())
    signs = [_never_negative(operand, others, depth) for operand in atom.operands]
    return {"max": any(signs), "%": signs[-1]}.get(atom.operator, all(signs))


def _implied(size: Size, known: Sequence[Size]) -> Iterator[Size]:
    """Bounds that follow from the meaning of the compound atoms in a size."""
    for atom in size.atoms():
        if isinstance(atom, str):
            continue
        value = Size.of(atom)
        if not atom.is_infix:
            yield from (o - value if atom.operator == "min" else value - o for o in atom.operands)
        elif never_negative(divisor := atom.operands[1], known, 0):
            remainder = value if atom.operator == "%" else atom.operands[0] - divisor * value
            yield from (remainder, divisor - remainder - 1)
