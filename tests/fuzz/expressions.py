"""Writes random expressions, and makes up the operands that they need as it goes."""

import re
from dataclasses import dataclass

from tests.fuzz import grammar
from tests.fuzz.program import ANY_DIMS, TABLE_SIZE, Parameter, Role

_STEMS = {Role.DATA: "a", Role.MASK: "mask", Role.INDICES: "idx", Role.LENGTHS: "lengths"}
_SETTINGS = {
    "flag": (Role.FLAG, "bool"),
    "offset": (Role.OFFSET, "int"),
    "layer": (Role.LAYER, "nn.Linear"),
    "scale": (Role.NUMBER, "float"),
    "c0": (Role.NUMBER, "float"),
}


@dataclass
class Level:
    size: str
    variable: str | None  # None for a loop over rows.


class Writer:
    """Shapes are strings of one letter a dim, such as "de"."""

    def __init__(self, rng):
        self.rng = rng
        self.parameters = {}
        self.levels = []
        self.known = []  # Pairs of a text that may be read here and its shape.
        self.buffers = []  # Written tensors, whether or not they are parameters.
        self.sizes = set()
        self.annotating = rng.choice([0, 0.5, 1, 1])
        self.oddness = rng.choice([0.05, 0.2, 0.5])

    def chance(self, probability):
        return self.rng.random() < probability

    def declare(self, name, role, dims=(), annotation="torch.Tensor"):
        if name not in self.parameters:
            annotation = annotation if self.chance(self.annotating) else ""
            self.parameters[name] = Parameter(name, role, tuple(dims), annotation)
        return self.parameters[name]

    def operand(self, role, dims):
        fitting = [
            found
            for found in self.parameters.values()
            if (found.role, found.dims, found.optional) == (role, tuple(dims), False)
        ]
        if fitting and self.chance(0.6):
            return self.rng.choice(fitting)
        name, annotation = f"{_STEMS[role]}{len(self.parameters)}", "torch.Tensor"
        if role != Role.MASK and self.chance(0.15):
            name = self.rng.choice([n for n in (*grammar.NAMES, name) if n not in self.parameters])
        if len(dims) == 1 and ANY_DIMS not in dims and self.chance(0.1):
            annotation = "list[float]" if role == Role.DATA else "list[int]"
        return self.declare(name, role, dims, annotation)

    def size(self, text):
        """Source text for an expression in the sizes."""
        self.sizes.update(re.findall(r"\b[a-z]\b", text))
        return text

    @property
    def indexed(self):
        return [level for level in self.levels if level.variable]

    def fill(self, form, shape="", depth=0):
        """`same` is a tensor of `shape`, and `any` is whatever broadcasts to it."""
        variables = [level.variable for level in self.indexed]
        variables = [*self.rng.sample(variables, len(variables)), "2", "3"]

        def hole(match):
            name = match[1]
            if name.startswith("size "):
                return self.size(name[-1])
            if name in _SETTINGS:
                role, annotation = _SETTINGS[name]
                return self.declare(name, role, annotation=annotation).name
            makers = {
                "same": lambda: self.tensor(shape, depth),
                "any": lambda: self.value(shape, depth),
                "number": lambda: self.number(depth),
                "test": lambda: self.test(depth),
                "window": lambda: self.window(shape),
                "mask": lambda: self.load("", Role.MASK),
                "place": lambda: self.load("", Role.INDICES),
                "length": lambda: self.load("", Role.LENGTHS),
                "i": lambda: variables[0],
                "j": lambda: variables[1],
                "x": lambda: "x",
            }
            return f"({makers[name]() if name in makers else self.tensor(name, depth)})"

        return re.sub(r"\{([\w *]*)\}", hole, form)

    def tensor(self, shape, depth):
        if depth <= 0 or self.chance(0.25):
            return self.load(shape)
        if self.indexed and self.chance(0.02):
            rows, labels = self.operand(Role.DATA, ("v", *shape)), self.operand(Role.LENGTHS, "v")
            form = self.rng.choice(grammar.BY_CLASS).replace("@", rows.name)
            return self.fill(form.replace("#", labels.name), shape)
        if self.chance(0.1):
            return self.fill("{same} * {any}", shape)
        forms = grammar.SHAPED[shape] if self.chance(0.35) else grammar.ELEMENTWISE
        return self.fill(self.rng.choice(forms), shape, depth - 1)

    def value(self, shape, depth):
        if self.chance(0.2):
            return self.number(depth)
        return self.tensor("" if self.chance(0.3) else shape, depth)

    def number(self, depth):
        if self.chance(0.25):
            return self.fill(self.rng.choice(["{scale}", "{c0}"]))
        if depth < 0 or self.chance(0.35):
            return self.rng.choice(grammar.CONSTANTS)
        return self.fill(self.rng.choice(grammar.NUMBERS), depth=depth - 1)

    def test(self, depth):
        return self.fill(self.rng.choice(grammar.TESTS), depth=depth - 1)

    def index(self, level, forms):
        """The text of an index or slice, and the size of a dim that it fits."""
        other = self.rng.choice(self.indexed)
        size = self.rng.choice([other.size, other.size, "m"])
        names = {"i": level.variable, "N": level.size, "j": other.variable, "M": size}
        text, size = (rename(part, names) for part in self.rng.choice(forms))
        self.size(" ".join(re.findall(r"\b[nmk]\b", text)))
        return self.fill(text), size

    def indices(self, oddness, whole=0.7):
        levels = [level for level in self.indexed if self.chance(whole)]
        levels = levels or self.rng.sample(self.indexed, min(1, len(self.indexed)))
        if levels and self.chance(oddness / 4):
            levels = self.rng.sample([*levels, levels[0]], self.rng.randint(1, len(levels) + 1))
        return [
            self.index(level, grammar.INDICES)
            if self.chance(oddness)
            else (level.variable, level.size)
            for level in levels
        ]

    def place(self, indices, shape):
        """A subscript that leaves `shape`, and the dims of a tensor that it fits."""
        texts, sizes = [text for text, _ in indices], [size for _, size in indices]
        if not indices:
            return "", tuple(shape)
        if shape[:1] == "d" and self.chance(self.oddness / 4):
            columns = self.operand(Role.INDICES, "d").name
            return f"[{', '.join([*texts, columns])}]", (*sizes, TABLE_SIZE, *shape[1:])
        if self.chance(0.15 if shape else 0.03):
            skipped = ["..."] if shape == ANY_DIMS or self.chance(0.3) else [":"] * len(shape)
            return f"[{', '.join(skipped + texts)}]", (*shape, *sizes)
        if self.chance(0.15) and ":" not in "".join(texts[:-1]):
            return "".join(f"[{text}]" for text in texts), (*sizes, *shape)
        texts += [":"] if shape.isalpha() and self.chance(0.2) else []
        return f"[{', '.join(texts)}]", (*sizes, *shape)

    def revisit(self, buffer):
        """Another subscript of a written tensor, and the shape that it leaves."""
        texts, shape = [], ""
        for dim in buffer.dims:
            levels = [level for level in self.indexed if level.size in dim] or self.indexed
            if dim in ("d", "e", ANY_DIMS):
                texts.append("..." if dim == ANY_DIMS else ":")
                shape += dim
            elif dim == TABLE_SIZE or not levels:
                texts.append(self.fill("{place}"))
            else:
                level = self.rng.choice(levels)
                odd = self.chance(0.4)
                texts.append(self.index(level, grammar.INDICES)[0] if odd else level.variable)
        while len(texts) > 1 and texts[-1] in (":", "..."):
            texts.pop()
        return f"{buffer.name}[{', '.join(texts) or '...'}]", shape

    def load(self, shape, role=Role.DATA):
        if role == Role.DATA:
            known = [text for text, own in self.known if own == shape]
            if known and self.chance(0.6):
                return self.rng.choice(known)
            if self.buffers and self.chance(self.oddness / 2):
                text, own = self.revisit(self.rng.choice(self.buffers))
                if own == shape:
                    return text
        varies = role != Role.DATA or self.chance(0.85 if shape else 0.97)
        indices = self.indices(self.oddness if role == Role.DATA else 0.03) if varies else []
        subscript, dims = self.place(indices, shape)
        return self.operand(role, dims).name + subscript

    def sliced(self):
        """Indices of which the last is a slice that varies."""
        *levels, last = self.indexed
        leading = [(level.variable, level.size) for level in levels if self.chance(0.7)]
        leading += [(last.variable, last.size)] if self.chance(0.5) else []
        return [*leading, self.index(last, grammar.SLICES)]

    def window(self, shape):
        if not self.indexed:
            return f"{self.load(shape)}[None]"
        indices = self.sliced()
        subscript = ", ".join(text for text, _ in indices)
        dims = (*(size for _, size in indices), *shape)
        first, second = (f"{self.operand(Role.DATA, dims).name}[{subscript}]" for _ in "12")
        return self.rng.choice([first, first, f"{first} * {second}", f"{first}.exp()"])


def rename(form, names):
    return re.sub(r"\b[ijNM]\b", lambda match: names[match[0]], form)
