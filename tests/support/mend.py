"""Source text through the real engine."""

import textwrap

import codemods
from rewriter.engine import Engine
from rewriter.source.text import Source
from rewriter.worker.client import Worker

WORKER = Worker()


def mend(text, rules=None, unsafe=False, path=None):
    """The engine's `Outcome`. `rules` is a name or several; by default every rule runs."""
    chosen = codemods.discover()
    if rules is not None:
        by_name = {rule.name: rule for rule in chosen}
        named = [by_name[name] for name in ([rules] if isinstance(rules, str) else rules)]
        chosen = [rule for rule in chosen if rule in named]
    if text.lstrip("\n").startswith(" "):
        text = textwrap.dedent(text)
    return Engine(chosen, WORKER, unsafe).mend(Source(text, path))
