"""Writes a random function around one loop nest or comprehension."""

import ast
import random

from tests.fuzz import grammar
from tests.fuzz.expressions import Level, Writer, rename
from tests.fuzz.program import ANY_DIMS, FUNCTION, TRIP_SIZES, Parameter, Program, Role

_IMPORTS = "import math\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn"


def generate(seed):
    return _Function(random.Random(seed)).program()


def _indented(lines):
    return [f"    {line}" for line in lines]


class _Function(Writer):
    def __init__(self, rng):
        super().__init__(rng)
        self.before, self.after, self.results = [], [], []
        self.shape = rng.choice(["", "", "", "d", "d", "de", ANY_DIMS, ANY_DIMS])
        self.depth = rng.choice([0, 1, 1, 2, 2, 3])
        self.nest = list(TRIP_SIZES[: rng.choice([1, 1, 1, 1, 2, 2, 2, 3])])
        if self.chance(0.25):
            self.nest[-1] = self.nest[0]
        self.main = self.declare("x", Role.DATA, (*self.nest, *self.shape))
        self.main.exact = True
        self.names = 0

    def program(self):
        loop = self.comprehension() if self.chance(0.15) else self.loop(0)
        if self.results and self.chance(0.15):
            form = self.rng.choice(grammar.AFTERWARDS)
            self.after.append(form.replace("@", self.rng.choice(self.results)))
        body = [*self.before, *loop, *self.after, f"return {', '.join(self.results)}"]
        body = self.measurements() + body
        signature = ", ".join(
            f"{p.name}: {p.annotation}" if p.annotation else p.name
            for p in self.parameters.values()
        )
        function = "\n".join([f"def {FUNCTION}({signature}):", *_indented(body)])
        helpers = [text for name, text in grammar.HELPERS.items() if name in function]
        text = ast.unparse(ast.parse("\n".join([_IMPORTS, *helpers, function])))
        return Program(f"{text}\n", list(self.parameters.values()))

    def measurements(self):
        """Statements that show ranks and bind sizes. The other sizes become parameters."""
        lines, unbound = [], set(self.sizes)
        showing = self.rng.choice([0, 0.3, 1, 1])
        for found in list(self.parameters.values()):
            if not found.dims or found.optional or "list" in found.annotation:
                continue
            fixed = ANY_DIMS not in found.dims
            if fixed and self.chance(showing):
                names = []
                for dim in found.dims:
                    names.append(dim if dim in unbound else "_")
                    found.exact |= dim in unbound
                    unbound.discard(dim)
                lines.append(f"({', '.join(names)},) = {found.name}.shape")
            elif found.dims[0] in unbound and self.chance(0.6):
                lines.append(f"{found.dims[0]} = {self.length_of(found)}")
                unbound.remove(found.dims[0])
            if fixed and self.chance(showing / 6):
                lines.append(f"assert {found.name}.dim() == {len(found.dims)}")
        for name in sorted(unbound):
            self.declare(name, Role.SIZE, annotation="int")
        return lines

    def length_of(self, found, dim=0):
        found.exact = True
        forms = ["{}.size({})", "{}.shape[{}]", *(["len({})"] if dim == 0 else [])]
        return self.rng.choice(forms).format(found.name, dim)

    def new_name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def header(self, position, may_count=False):
        """Enter a level. Gives the statements before its body, and those that end each trip."""
        size, variable = self.nest[position], "ijl"[position]
        bound = self.length_of(self.main, position) if self.chance(0.4) else self.size(size)
        level, outer, closing = Level(size, variable), self.indexed, []
        if self.chance(0.2):
            opening = [self.over_rows(level)]
        elif may_count and self.chance(0.06):
            opening = [f"{variable} = 0", f"while {variable} < {bound}"]
            closing = [f"{variable} += 1"]
        else:
            forms = grammar.INNER_RANGES if outer and self.chance(0.5) else grammar.RANGES
            form = self.rng.choice(forms) if self.chance(self.oddness + 0.1) else "range(N)"
            names = {"N": bound, "j": outer[-1].variable if outer else ""}
            opening = [f"for {variable} in {self.fill(rename(form, names))}"]
        self.levels.append(level)
        return opening, closing

    def over_rows(self, level):
        leading = [outer for outer in self.indexed if self.chance(0.7)]
        subscript = "".join(f"[{outer.variable}]" for outer in leading)
        rows, tables = [], []
        for shape in [self.shape, self.rng.choice([self.shape, ""])][: self.rng.randint(1, 2)]:
            found = self.operand(Role.DATA, (*(o.size for o in leading), level.size, *shape))
            found.exact |= not rows
            rows.append(self.new_name("row"))
            tables.append(found.name + subscript + self.rng.choice(["", "", "", "", "[1:]"]))
            self.known.append((rows[-1], shape))
        target, source = ", ".join(rows), ", ".join(tables)
        source = f"zip({source})" if len(rows) > 1 else source
        if self.chance(0.7):
            start = self.rng.choice(["", "", "", ", 1"])
            return f"for {level.variable}, ({target}) in enumerate({source}{start})"
        level.variable = None
        return f"for {target} in {source}"

    def comprehension(self):
        clauses = [self.header(position)[0][0] for position in range(min(2, len(self.nest)))]
        clauses += [f"if ({self.test(0)})"] if self.chance(0.2) else []
        join = self.rng.choice(grammar.JOINS)
        items = f"({self.item(join)}) {' '.join(clauses)}"
        if len(clauses) == 2 and clauses[1].startswith("for") and self.chance(0.5):
            items = f"torch.stack([({self.item('')}) {clauses[1]}]) {clauses[0]}"
        self.results.append("out")
        if self.chance(0.2):
            return [f"out = [{items}]", f"out = {join.replace('@', 'out')}"]
        return [f"out = {join.replace('@', f'[{items}]')}"]

    def item(self, join):
        if "tensor" in join.lower():
            return self.fill(self.rng.choice(grammar.NUMBERS), depth=self.depth)
        return self.tensor(self.shape or ("d" if "cat" in join else ""), self.depth)

    def loop(self, position):
        known, levels = list(self.known), list(self.levels)
        opening, closing = self.header(position, may_count=True)
        if position + 1 == len(self.nest):
            body = self.block(may_continue=not closing)
        elif self.chance(0.3):
            body = self.inner_total(position + 1)
        else:
            body = self.temporary() if self.chance(0.2) else []
            body += self.effect() if self.chance(0.1) else []
            body += self.loop(position + 1)
            body += self.effect() if self.chance(0.2) else []
        self.known, self.levels = known, levels
        return [*opening[:-1], f"{opening[-1]}:", *_indented(body + closing)]

    def inner_total(self, position):
        known, levels, name = list(self.known), list(self.levels), self.new_name("acc")
        opening, _ = self.header(position)
        addition = self.addition(name, self.shape)
        if self.chance(0.2):
            addition = [f"if {self.test(0)}:", *_indented(addition)]
        addition += self.addition(name, self.shape) if self.chance(0.15) else []
        self.known, self.levels = [*known, (name, self.shape), (name, self.shape)], levels
        start = f"{name} = {self.start(self.shape)}"
        return [start, f"{opening[0]}:", *_indented(addition), *self.effect()]

    def block(self, may_continue=False, nesting=0):
        lines = []
        while self.chance(0.25):
            lines += self.temporary()
        if may_continue and self.chance(0.07):
            lines += [f"if {self.test(1)}:", "    continue"]
        for _ in range(self.rng.choice([1, 1, 1, 1, 1, 1, 2, 2, 3]) if not nesting else 1):
            forks = self.chance(0.25 - nesting / 8)
            lines += self.branches(nesting) if forks else self.effect(nesting)
        return lines

    def branches(self, nesting):
        heads = self.rng.choice([["if"], ["if"], ["if", "else"], ["if", "elif", "else"]])
        target = self.target() if self.chance(0.5) else None
        lines, known = [], self.known
        for head in heads:
            self.known = list(known)
            lines.append("else:" if head == "else" else f"{head} {self.test(1)}:")
            lines += _indented(self.store(*target) if target else self.block(nesting=nesting + 1))
        self.known = known
        return lines

    def temporary(self):
        name, shape = self.new_name("t"), self.rng.choice([self.shape, self.shape, ""])
        lines = [f"{name} = {self.tensor(shape, self.rng.randint(0, self.depth))}"]
        if self.chance(0.15):
            other = self.new_name("t")
            lines = [f"{name}, {other} = ({self.tensor(shape, 1)}), ({self.value(shape, 1)})"]
            lines.append(f"{name} = {name} * {other}")
        elif self.chance(0.12):
            bias = self.declare(self.new_name("bias"), Role.DATA, shape, "torch.Tensor | None")
            bias.optional = True
            lines += [f"if {bias.name} is not None:", f"    {name} = {name} + {bias.name}"]
        elif self.chance(0.15):
            change = self.rng.choice([*self.addition(name, shape), f"{name} = {self.item('')}"])
            lines += [f"if {self.test(0)}:", f"    {change}"] if self.chance(0.7) else [change]
        elif self.chance(0.15):
            change = self.rng.choice(grammar.CHANGES).replace("%", self.new_name("t"))
            lines += change.replace("@", name).replace("$", self.load(shape)).split("; ")
        self.known.append((name, shape))
        return lines

    def effect(self, nesting=0):
        kinds = [self.total, self.appended, self.slice_store if self.indexed else self.total]
        if self.indexed and self.chance(0.6):
            return self.store(*self.target())
        return self.rng.choices(kinds, [3, 0.2 if nesting else 2, 1])[0]()

    def buffer(self, dims):
        """A tensor to write to: new, a copy, a view of another, or the caller's."""
        name = self.new_name("out")
        if self.chance(self.oddness / 3):
            found = self.operand(Role.DATA, dims)
            found.written = True
        else:
            found = Parameter(name, Role.DATA, dims)
            self.before.append(f"{name} = {self.creation(dims)}")
            if self.chance(0.04):
                alias = self.new_name("view")
                self.before.append(f"{alias} = {name}{self.rng.choice(['', '[:]', '.detach()'])}")
                self.buffers += [Parameter(alias, Role.DATA, dims)] * 3
        self.buffers.append(found)
        self.results.append(found.name)
        return found.name

    def creation(self, dims):
        if ANY_DIMS in dims or self.chance(0.35):
            model = self.operand(Role.DATA, dims)
            forms = ["torch.zeros_like({})", "torch.ones_like({})", "{}.clone()", "{} * 2"]
            return self.rng.choice([forms[0], *forms]).format(model.name)
        sizes = f"({''.join(f'{self.size(dim)}, ' for dim in dims)})"
        dtype = self.rng.choice(["x.dtype", "x.dtype", "torch.long", "torch.float64", "torch.bool"])
        forms = [
            f"torch.zeros({sizes})",
            f"torch.ones({sizes}, device=x.device)",
            f"torch.zeros({sizes}, dtype={dtype}, device=x.device)",
            f"x.new_zeros({sizes})",
        ]
        return self.rng.choice(forms)

    def target(self):
        if self.buffers and self.chance(self.oddness):
            text, shape = self.revisit(self.rng.choice(self.buffers))
            if shape in grammar.SHAPED:
                return text, shape
        shape = self.rng.choice([self.shape, self.shape, self.shape, ""])
        subscript, dims = self.place(self.indices(self.oddness, whole=0.9), shape)
        return self.buffer(dims) + (subscript or "[...]"), shape

    def store(self, target, shape, value=None):
        lines = []
        if self.chance(0.06):
            view = self.new_name("view")
            lines, target = [f"{view} = {target}"], self.rng.choice([view, f"{view}[...]"])
        form = self.fill(self.rng.choice(grammar.STORES)).replace("@", target)
        value = value or (self.value if self.chance(0.3) else self.tensor)(shape, self.depth)
        return [*lines, form.replace("$", f"({value})")]

    def slice_store(self):
        indices = self.sliced()
        dims = (*(size for _, size in indices), *self.shape)
        subscript = f"[{', '.join(text for text, _ in indices)}]"
        value = self.operand(Role.DATA, dims).name + subscript if self.chance(0.5) else None
        return self.store(self.buffer(dims) + subscript, self.shape, value)

    def start(self, shape):
        if self.chance(0.55):
            return self.rng.choice(["0", "0", "0.0", "0.0", "1"])
        if self.chance(self.oddness / 3):
            found = self.declare(self.new_name("start"), Role.DATA, shape)
            found.written = True
            return found.name
        return self.creation(tuple(shape))

    def addition(self, name, shape):
        value = (self.value if self.chance(0.2) else self.tensor)(shape, self.depth)
        return [self.rng.choice(grammar.ADDITIONS).replace("@", name).replace("$", f"({value})")]

    def total(self):
        earlier = [name for name in self.results if name.startswith("total")]
        if earlier and self.chance(0.4):
            return self.addition(self.rng.choice(earlier), "")
        name, shape = self.new_name("total"), self.rng.choice([self.shape, ""])
        self.before.append(f"{name} = {self.start(shape)}")
        self.results += [name] if self.chance(0.9) else []
        if self.indexed and self.chance(0.2):
            steps = [self.addition(name, shape), self.store(*self.target(), name)]
            steps += [self.addition(name, shape)] if self.chance(0.1) else []
            return [line for step in self.rng.sample(steps, len(steps)) for line in step]
        return self.addition(name, shape)

    def appended(self):
        name, join = self.new_name("items"), self.rng.choice(grammar.JOINS)
        self.before.append(f"{name} = []")
        self.results.append(self.new_name("joined"))
        self.after.append(f"{self.results[-1]} = {join.replace('@', name)}")
        return [f"{name}.append({self.item(join)})"]
