"""Source text as a live module."""

import itertools
import linecache
import sys
import types

_numbers = itertools.count()


def load(text):
    """Run `text` as a new module, which `inspect`, TorchScript and pickle can all find."""
    module = types.ModuleType(f"loaded_{next(_numbers)}")
    module.__file__ = f"<{module.__name__}>"
    linecache.cache[module.__file__] = (len(text), None, text.splitlines(True), module.__file__)
    sys.modules[module.__name__] = module
    exec(compile(text, module.__file__, "exec"), vars(module))
    return module
