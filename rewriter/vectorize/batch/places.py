"""Devices. A loop can mix CPU scalars with GPU data, but a batch of them has to be moved."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from torch import fx

from rewriter.analysis.facts import families
from rewriter.vectorize import graph as g
from rewriter.vectorize.batch.code import Code, last_name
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
        self._devices: dict[str, fx.Node] = {}  # The code for those that `off_cpu` chooses.
        for node in record.nodes(*_COMBINE):
            if not info(node).path:  # The loop would fail unless these were on one device.
                facts = [record.fact(source) for source in node.all_input_nodes]
                self._unite([fact.device for fact in facts if fact.is_tensor and fact.shape.dims])
        self.home = self._choose_home(record)

    def _choose_home(self, record: Recorder) -> str:
        """Where values go that could be anywhere: with the data, and if possible the result."""
        buffers, data = [], []
        for access in record.nodes(g.LOAD, g.STORE):
            base, found = record.fact(access.args[0]), record.accessed(access)
            if base.is_tensor and g.operation(access) == g.STORE:
                buffers.append(self.name(base.device))
            elif base.is_tensor and not (found and found.converted):
                data.append(self.name(base.device))
        shared = [device for device in data if device in buffers]
        others = buffers + data if _scatters_single_elements(record) else data + buffers
        return next(iter(shared + others), "default")

    def _unite(self, devices: Sequence[str]) -> None:
        for device in devices[1:]:
            if not self.same(device, devices[0]):
                self._same[self.name(device)] = self.name(devices[0])

    def name(self, device: str) -> str:
        """The one symbol for all that are known to be the same device."""
        while device in self._same:
            device = self._same[device]
        return device

    def same(self, first: str, second: str) -> bool:
        return self.name(first) == self.name(second)

    def distinct(self, values: Sequence[Value]) -> list[str]:
        return list(dict.fromkeys(self.name(value.device) for value in values))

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
        if self.same(value.device, symbol):
            return value
        moved = self._code.method("to", value.code, self.device(symbol))
        info(moved).hint = info(moved).hint or _name_once_moved(value.code)
        return replace(value, code=moved, device=symbol)

    def common(self, values: Sequence[Value], exact: bool) -> str:
        """The device on which to combine values.

        Of single elements on different devices, the one that is not on the CPU decides. That
        takes a line of code, so it is worked out only if the result shows it, or if it must be.
        """
        for value in values:
            if value.has_dims:
                return self.name(value.device)
        devices = self.distinct(values)
        if len(devices) < 2:
            return next(iter(devices), self.home)
        fixed = {self.name(value.device) for value in values if not value.axes}
        usual = self.home if self.home in devices else devices[0]
        return self.off_cpu(devices) if exact or fixed - {usual} else usual

    def off_cpu(self, devices: Sequence[str]) -> str:
        """A symbol for the first of some devices that is not the CPU, as chosen at run time."""
        code, symbol = self._code, "|".join(sorted(devices))
        if symbol in self._devices:
            return symbol
        with code.under(()):  # Code under any other option may ask for it too.
            chosen = self.device(devices[-1])
            for earlier in reversed(devices[:-1]):
                device = self.device(earlier)
                on_cpu = code.operator("eq", code.attribute(device, "type"), "cpu")
                chosen = code.add("if", Style.OPERATOR, "if", [on_cpu, chosen, device])
                info(chosen).hint = "device"
        self._devices[symbol] = chosen
        return symbol


def _scatters_single_elements(record: Recorder) -> bool:
    """Such elements have to be moved to the buffer, with their indices."""
    accesses = record.nodes(g.LOAD, g.STORE)
    singles = not any(record.fact(access).shape.dims for access in accesses)
    return singles and any(g.varying(info(access).path) for access in accesses)


def _name_once_moved(tensor: fx.Node) -> str:
    if info(tensor).name:
        return info(tensor).name if info(tensor).name.isidentifier() else ""
    is_variable = not tensor.args and last_name(tensor).isidentifier()
    return f"{last_name(tensor)}_moved" if is_variable else ""
