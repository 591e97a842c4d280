"""What names and comments suggest. A hint only picks which check to write, or stops a rewrite."""

from __future__ import annotations

import ast
import re

from rewriter.vectorize.site import Site

_LIST_NAME = re.compile(r"(^|_)(list|lst|dict|map)(_|$)|^(mlvl|multi_level)_|^(lists|args)$", re.I)
_TENSOR_NAME = re.compile(r"(^|_)(len|lens|lengths|labels|logits|tensor)$", re.I)
_MASK_NAME = re.compile(r"mask|valid|keep|flag|bool|select|visible|^is_|^has_|_ok$", re.I)
_MAKES_MASK = re.compile(r"mask|bool|[<>]|[=!]=|\.(eq|ne|gt|lt|ge|le|byte|isnan)\(|~", re.I)
_NUMBER_NAME = re.compile(
    r"^(alpha|beta|gamma|delta|eps\w*|lr|dt|tau|sigma|lam\w*|rho|kappa|mu|k|c|p)$"
    r"|scale|factor|rate|ratio|temp|thresh|margin|decay|momentum|coef|limit",
    re.I,
)


def _name(operand: ast.expr) -> str:
    """`weight` for `self.weight` or `batch["weight"]`."""
    return str(re.findall(r"\w+", ast.unparse(operand))[-1])


def _function_text(site: Site) -> str:
    function = site.module.function(site.statement)
    return site.module.source.segment(function) if function else ""


def _prose(site: Site) -> str:
    function = site.module.function(site.statement)
    comments = re.findall(r"#.*", _function_text(site))
    return "\n".join([(function and ast.get_docstring(function)) or "", *comments])


def is_number(site: Site, text: str) -> bool:
    found = site.operands[text]
    return found.declared.numeric or bool(_NUMBER_NAME.search(_name(found.syntax)))


def is_labels(site: Site, text: str) -> bool:
    """Whether what is compared with the loop's index is more likely many labels than one number."""
    name = _name(site.operands[text].syntax)
    many = re.search(r"s$|label|target|pred|truth|^y|^gt|seg|assign|cluster|group", name, re.I)
    return bool(many) and not is_number(site, text)


def is_list(site: Site, operand: ast.expr) -> bool:
    name = _name(operand)
    documented = re.search(
        rf"\b{name}\b\W{{1,4}}(a |the )?(list|tuple|sequence|dict)", _prose(site), re.I
    )
    # For a tensor, `parts[i][:, j]` would have been written with one pair of brackets.
    chained = re.search(
        rf"\b{re.escape(ast.unparse(operand))}\[\w+\]\[[^\[\]]*,", ast.unparse(site.statement)
    )
    return bool(_LIST_NAME.search(name) or documented or chained)


def is_tensor(site: Site, operand: ast.expr) -> bool:
    name = _name(operand)
    documented = re.search(rf"\b{name}\b\W{{1,4}}(a )?(torch\.)?\w*tensor", _prose(site), re.I)
    return bool(documented or _TENSOR_NAME.search(name) or documented_rank(site, operand))


def is_mask(site: Site, operand: ast.expr) -> bool:
    text = re.escape(ast.unparse(operand))
    about = re.compile(rf"^\W*{text}\b\s*[^\s\[]|#.*\b{text}\b")
    lines = (line for line in _function_text(site).splitlines() if about.search(line))
    return bool(_MASK_NAME.search(_name(operand))) or any(map(_MAKES_MASK.search, lines))


def documented_rank(site: Site, operand: ast.expr) -> int | None:
    """The rank in a remark such as `angles: (time, features)`."""
    sizes = r"[(\[]([\w /*+-]+(?:,[\w /*+-]*)+)[)\]]"
    shape = re.search(rf"\b{_name(operand)}\b[^\n,;]{{0,30}}?{sizes}", _prose(site))
    if shape is None or re.search(r"\*\s*(,|$)|(^|,)\s*\*|optional|tensor", shape[1], re.I):
        return None
    return len([size for size in shape[1].split(",") if size.strip()])
