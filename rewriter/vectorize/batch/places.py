"""Devices. A loop can mix CPU scalars with GPU data, but a batch of them has to be moved."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from torch import fx

from rewriter.analysis.facts import families
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.code import Code
from rewriter.vectorize.batch.layout import Value
from rewriter.vectorize.graph import Style, info
from rewriter.vectorize.refusal import Refusal
from rewriter.vectorize.trace.recorder import Recorder

_COMBINE = {*families.BROADCASTING, *families.PRODUCTS, *families.JOINS, *families.OTHERS}


class Places:
    def __init__(self, record: Recorder, code: Code) -> None:
        self._code = code
        self._same: dict[str, str] = {}
        self._tensors: dict[str, fx.Node] = {}  # One that is on each device.
        self._devices: dict[str, fx.Node] = {}
        loads, stores = [], []
        for node in record.graph.nodes:
            name = g.operation(node)
            if name in (g.LOAD, g.STORE) and record.fact(node.args[0]).is_tensor:
                (stores if name == g.STORE else loads).append(g.operand(node))
            elif name in _COMBINE and not info(node).path:
                facts = [record.fact(source) for source in node.all_input_nodes]
                self._unite([f.device for f in facts if f.is_tensor and f.shape.dims])
        # Single elements that are scattered have to be moved to the buffer, with their indices.
        accesses = [n for n in record.graph.nodes if g.operation(n) in (g.LOAD, g.STORE)]
        singles = not any(record.fact(access).shape.dims for access in accesses)
        scatters = singles and any(g.axes_of([t.node for t in info(n).path]) for n in accesses)
        buffers = [self.name(record.fact(base).device) for base in stores]
        data = [self.name(record.fact(b).device) for b in loads if not _is_converted(record, b)]
        # Where values go that could be anywhere: with the data, if possible also with the result.
        shared = [device for device in data if device in buffers]
        self.home = next(iter(shared + buffers * scatters + data + buffers), "default")

    def _unite(self, devices: Sequence[str]) -> None:
        for device in devices[1:]:
            if self.name(device) != self.name(devices[0]):
                self._same[self.name(device)] = self.name(devices[0])

    def name(self, device: str) -> str:
        while device in self._same:
            device = self._same[device]
        return device

    def note(self, value: Value) -> None:
        """Keep the plainest tensor on each device, to take `.device` from."""
        known = self._tensors.get(self.name(value.device))
        plainer = known is None or (known.op != "placeholder" and value.code.op == "placeholder")
        if plainer and not info(value.code).path and (value.fact.is_tensor or value.axes):
            self._tensors[self.name(value.device)] = value.code

    def device(self, symbol: str) -> fx.Node:
        symbol = self.name(symbol)
        if symbol in self._devices:
            return self._devices[symbol]
        if symbol in self._tensors:
            return self._code.attribute(self._tensors[symbol], "device")
        if symbol == "cpu":
            return self._code.text('"cpu"')
        if symbol == "default":
            return self._code.attribute(self._code.function("torch.empty", 0), "device")
        raise Refusal("it is not known which device an operand is on")

    def keyword(self, symbol: str) -> dict[str, fx.Node]:
        """What a factory needs to put a tensor on a device."""
        return {} if self.name(symbol) == "default" else {"device": self.device(symbol)}

    def moved(self, value: Value, symbol: str) -> Value:
        if self.name(value.device) == self.name(symbol):
            return value
        moved = self._code.method("to", value.code, self.device(symbol))
        own = info(value.code).name or info(value.code).spelling.rpartition(".")[2]
        if (
            not info(moved).hint
            and own.isidentifier()
            and (info(value.code).name or not value.code.args)
        ):
            info(moved).hint = own if info(value.code).name else f"{own}_moved"
        return replace(value, code=moved, device=symbol)

    def common(self, values: Sequence[Value], exact: bool) -> str:
        """The device on which to combine values.

        Of single elements on different devices, the one that is not on the CPU decides. That
        takes a line of code, so it is worked out only if the result shows it, or if it must be.
        """
        devices = list(dict.fromkeys(self.name(value.device) for value in values))
        solid = [value for value in values if value.fact.is_tensor and value.fact.shape.dims]
        if solid or len(devices) < 2:
            return self.name(solid[0].device) if solid else next(iter(devices), self.home)
        fixed = {self.name(value.device) for value in values if not value.axes}
        usual = self.home if self.home in devices else devices[0]
        return self.off_cpu(devices) if exact or fixed - {usual} else usual

    def off_cpu(self, devices: Sequence[str]) -> str:
        code, symbol = self._code, "|".join(sorted(devices))
        if symbol not in self._devices:
            path, code.path = code.path, ()
            chosen = self.device(devices[-1])
            for earlier in reversed(devices[:-1]):
                device = self.device(earlier)
                on_cpu = code.operator("eq", code.attribute(device, "type"), "cpu")
                chosen = code.add("if", Style.OPERATOR, "if", [on_cpu, chosen, device])
                info(chosen).hint = "device"
            self._devices[symbol], code.path = chosen, path
        return symbol


def _is_converted(record: Recorder, base: fx.Node) -> bool:
    found = record.site.operands.get(info(base).spelling)
    return found is not None and found.converted
