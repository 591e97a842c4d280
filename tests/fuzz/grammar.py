"""The forms that programs are made of. `Writer.fill` says what each `{hole}` stands for.

A form that is listed twice is picked twice as often.
"""


def _forms(text):
    return [form.strip() for line in text.strip().splitlines() for form in line.split(" ;; ")]


# Tensors of whatever shape is asked for.
ELEMENTWISE = _forms("""
    {same} + {any} ;; {same} * {any} ;; {same} - {any} ;; {any} * {same} ;; {any} - {same}
    {same} + {any} ;; {same} * {any} ;; {same} * {number} ;; {number} + {same} ;; {same} / {any}
    {same} * {} ;; {same} + {same} ;; {same} / 2 ;; {same} ** 2 ;; -{same} ;; {same} // 2
    {same} % 3 ;; {same}.abs() ;; abs({same}) ;; torch.exp({same}) ;; {same}.sin() ;; {same}.log()
    torch.sqrt({same}) ;; torch.relu({same}) ;; F.softplus({same}) ;; torch.sigmoid({same})
    {same}.float() ;; {same}.double() ;; {same}.long() ;; {same}.to({x}.dtype) ;; {same}.clone()
    {same}.detach() ;; {same}.clamp(min=0) ;; {same}.clamp(-1, {number}) ;; {same}.type_as({same})
    torch.where({same} > 0, {same}, {any}) ;; torch.maximum({same}, {same}) ;; {same} > {any}
    torch.min({same}, {}) ;; {same}.masked_fill({same} < 0, 0) ;; torch.zeros_like({same})
    {same} if {test} else {same} ;; {same} if {test} else {any} ;; {same} * ({same} > 0)
    {same} - {same}.mean() ;; {same} / {same}.abs().max() ;; {same}.contiguous()
    {same} + {x}.max() / {size n} ;; squash({same}) ;; centre({same}) ;; blend({same}, {any})
    {same}.unsqueeze(0)[0] ;; torch.lerp({same}, {same}, {number}) ;; {same} ** {i}
    {number} / {same} ;; {same}.round() ;; ({same} > 0) & ({any} > 0)
    torch.clamp({same}, max={any}) ;; torch.atan2({same}, {same})
    {same}.masked_fill({same} > 0, {number}) ;; torch.where({same} > 0, {number}, {same})
    {same}.div({any}, rounding_mode="floor") ;; {same}.sign() ;; {same}.half() ;; {same}.square()
    torch.stack([{same}, {same}]).sum(0) ;; torch.add({same}, {same}, alpha=2)
""")
# Tensors by their shape: "" has no dims, "de" is d by e.
SHAPED = {
    "": _forms("""
        {d}.sum() ;; {de}.sum() ;; {*}.sum() ;; {*}.mean() ;; {d}.mean(0) ;; {d}.max() ;; {*}.min()
        {d}.norm() ;; torch.norm({*}) ;; {d}.prod() ;; {d}.argmax() ;; {de}.argmin() ;; {d}.var()
        {d}.max(0)[0] ;; {d}.min(dim=-1).values ;; torch.logsumexp({d}, 0) ;; ({*} > 0).any()
        torch.dot({d}, {d}) ;; {d} @ {d} ;; ({d} * {d}).sum() ;; {d}[0] ;; {d}[-1] ;; {de}[0, -1]
        {d}.unsqueeze(0).sum(1).squeeze() ;; {*}.view(-1)[0] ;; {}.sum(0) ;; {}.softmax(-1)
        F.mse_loss({d}, {d}) ;; F.cosine_similarity({d}, {d}, dim=0) ;; {d}[{d}.argmax()]
        max({}, {}) ;; min({}, {number}) ;; torch.tensor({number}) ;; {d}[{d} > 0].sum()
        {window}.sum() ;; {window}.mean() ;; {window}.max() ;; {window}.sum(0) ;; {window}.prod()
        {d}.std(unbiased=False) ;; torch.linalg.norm({de}) ;; {de}.norm(p=1) ;; {*}.count_nonzero()
        {d}.topk(1).values.sum() ;; {d}.dot({e}.sum() * {d}) ;; {}.view(1)[0] ;; {}[None].max()
        F.cross_entropy({d}[None], {d}.argmax()[None]) ;; {*}.nansum() ;; {de}.diag().sum()
        {*}.amax() ;; {*}.argmax() ;; {*}.prod() ;; ({*} > 0).all() ;; {*}.std()
        {*}.flatten()[-1] ;; sum({d}) ;; ({de} @ {e}).sum() ;; {d}.sort()[0][0] ;; {d}.median()
    """),
    "d": _forms("""
        {de}.sum(1) ;; {de}.mean(-1) ;; {de}.max(dim=1)[0] ;; {de} @ {e} ;; {e} @ {de}.t()
        torch.mv({de}, {e}) ;; {de}[:, 0] ;; {d}.softmax(0) ;; F.softmax({d}, dim=-1)
        {d}.cumsum(0) ;; {d}.flip(0) ;; {d}.roll(1) ;; F.normalize({d}, dim=0) ;; {d}.view(-1)
        {d}.sort().values ;; {layer}({d}) ;; {}.expand({size d}) ;; {}.repeat({size d})
        {d}[None].squeeze(0) ;; {d}[:, None].squeeze() ;; torch.outer({d}, {d}).diagonal()
        torch.cat([{d}[1:], {d}[:1]]) ;; {window}.sum(0) ;; {window}.mean(0) ;; {d}.t()
        F.linear({e}, {de}) ;; torch.einsum("de,e->d", {de}, {e}) ;; F.pad({d}, (1, 0))[:-1]
        torch.arange({size d}, device={x}.device) * {any} ;; {de}.norm(dim=1)
    """),
    "e": _forms("{de}.sum(0) ;; {d} @ {de} ;; {de}[0] ;; {de}.T @ {d} ;; {de}.amax(0)"),
    "de": _forms("""
        torch.outer({d}, {e}) ;; {d}[:, None] * {e} ;; {d}.unsqueeze(1) + {e}.unsqueeze(0)
        {de} * {e} ;; {de}.softmax(0) ;; {de}.t().t() ;; {de} - {de}.mean(1, keepdim=True)
        {de}.reshape(-1).view({size d}, {size e}) ;; torch.mm({de}, {de}.t() @ {de}) ;; {de}.tril()
        {e}.expand({size d}, -1) ;; {e}.repeat({size d}, 1) ;; {d}.view(-1, 1) @ {e}.view(1, -1)
        {de}.transpose(0, 1).cumsum(1).permute(1, 0) ;; {de} @ ({de}.T @ {de}) ;; {de}.flip(0, 1)
    """),
    "*": _forms("""
        {*}.softmax(-1) ;; {*}.cumsum(0) ;; {*}.flatten().view_as({*}) ;; {*}.flip(-1)
        {*} - {*}.sum(0, keepdim=True) ;; {*}.squeeze() ;; {*}.transpose(0, -1).transpose(-1, 0)
        {*} * {*}.sum(-1, keepdim=True) ;; {window}.sum(0) ;; {*}.roll(1) ;; {*}.sort(-1)[0]
        {*}.log_softmax(0) ;; {*}.cumprod(-1) ;; {*}.argsort() ;; {*}.cummax(0)[0] ;; {*}[None][0]
        {*} - {*}.max(0)[0] ;; {*} - {*}.logsumexp(-1, True) ;; F.normalize({*}, dim=-1) ;; {*}[...]
        {*} + {*}.mean(0) ;; {*} + {*}.argmax(-1, True) ;; {*}.unsqueeze(-1).squeeze(-1)
        {*}.t().t() ;; {*} + {*}.var(-1, False, True) ;; {*} * ({*} > 0).any(0)
        {*}.reshape({*}.shape)
    """),
}
# Tensors by the class `i`, of which `#` holds one for each row of `@`.
BY_CLASS = _forms("""
    @[# == {i}].mean(0) ;; @[# == {i}].sum(0) ;; @[# == {i}].sum(0) / (# == {i}).sum()
    {same} * (# == {i}).sum() ;; @[# == {i}].mean(0) if (# == {i}).any() else {same}
""")
CONSTANTS = _forms("2 ;; 0.5 ;; 1 ;; 0 ;; -1.5 ;; 3")
NUMBERS = _forms("""
    {i} ;; {i} + 1 ;; {i} * {number} ;; 1 / ({i} + 1) ;; {i} / {size n} ;; {i} % 2 ;; {i} - {j}
    0.5 ** {i} ;; 2 ** {i} ;; (-1) ** {i} ;; ({i} - 2) // 2 ;; {i} ** 2 ;; abs({i} - 2)
    math.sin({number}) ;; math.exp(-{i}) ;; math.sqrt({i} + 1) ;; math.floor({i} / 2) ;; min({i}, 2)
    max({number}, {number}) ;; int({i} * 0.7) ;; float({i}) ;; {number} + {number} ;; {}.item()
    float({}) ;; int({}) ;; {number} if {test} else {number} ;; int({test}) ;; len({d})
    {*}.numel() ;; {*}.dim() ;; {number} * {number}
""")
TESTS = _forms("""
    {} > 0 ;; {} > 0 ;; {} < {} ;; {} != 0 ;; {} >= {number} ;; {mask} ;; {mask} ;; not {mask}
    {i} % 2 == 0 ;; {i} > 0 ;; {i} != {j} ;; {i} < {j} ;; {i} == {size n} - 1 ;; 0 < {i} < 3
    {flag} ;; {flag} ;; {test} and {test} ;; {test} or {test} ;; not {test} ;; {}.item() > 0 ;; {}
    ({d} > 0).any() ;; {}.abs() < 1 ;; {length} > 1 ;; {place} >= 0 ;; {place} == {i}
""")
# An index, and the size of a dim that it stays within. `i` runs up to `N`, and `j` up to `M`.
INDICES = [
    form.split(" in ")
    for form in _forms("""
        i + 1 in N + 1 ;; i - 1 in N ;; i + 2 in N + 2 ;; i - 2 in N + 2 ;; 2 * i in 2 * N
        2 * i + 1 in 2 * N ;; -i - 1 in N ;; -i in N ;; N - 1 - i in N ;; i // 2 in N ;; 0 in N + 1
        i % 2 in N ;; (i + 1) % N in N ;; min(i + 1, N - 1) in N ;; max(i - 1, 0) in N
        -1 in N + 1 ;; i * M + j in N * M ;; i + j in N + M ;; j - i in N + M ;; abs(i - j) in N + M
        {place} in v ;; {place} in v ;; {place} in v ;; int({place}) in v ;; {place}.item() in v
        i + M - 1 in N + M ;; i * M in N * M + 1
        i + {offset} in N + 2 ;; {length} - 1 in v
    """)
]
SLICES = [
    form.split(" in ")
    for form in _forms("""
        :i in N ;; :i + 1 in N ;; i: in N ;; i + 1: in N ;; i:i + 2 in N + 1 ;; i:i + 3 in N
        2 * i:2 * i + 2 in 2 * N ;; i * {size e}:(i + 1) * {size e} in N * e ;; i - 1:i + 1 in N
        max(0, i - 1):i + 2 in N ;; :{length} in v ;; :{length} in v ;; {length}: in v ;; -i: in N
        {place}:{length} in v ;; i::2 in N ;; i:i + 1 in N ;; i:i + {size e} in N + e ;; :-i in N
    """)
]
RANGES = _forms("""
    range(1, N) ;; range(N - 1) ;; range(1, N - 1) ;; range(0, N, 2) ;; range(1, N, 3)
    range(N - 1, -1, -1) ;; range(N - 1, 0, -1) ;; range(N - 1, -1, -2) ;; reversed(range(N))
    reversed(range(1, N, 2)) ;; range({offset}, N) ;; range(N // 2) ;; range(min(N, 5))
    range(-1, N - 1) ;; range(0, N, {size e})
""")
INNER_RANGES = _forms("""
    range(min(j, N)) ;; range(j) ;; range(j + 1) ;; range(j, N) ;; range(j + 1, N)
    range(max(0, j - 1), min(N, j + 2)) ;; range({length}) ;; range(min({length}, N))
""")
STORES = _forms("""
    @ = $ ;; @ = $ ;; @ = $ ;; @ = $ ;; @ = $ ;; @ += $ ;; @ += $ ;; @ -= $ ;; @ *= $ ;; @ /= $
    @ = @ + $ ;; @ = $ * @ ;; @.add_($) ;; @.mul_($) ;; @.copy_($) ;; @.zero_() ;; @.fill_({})
    @ = max(@, {}) ;; @ = $ ;; @ += $
""")
ADDITIONS = _forms("""
    @ += $ ;; @ += $ ;; @ += $ ;; @ += $ ;; @ = @ + $ ;; @ = @ + $ ;; @ = @ + $ ;; @ = $ + @
    @ -= $ ;; @ = @ - $ ;; @ = @ + $ + $ ;; @ *= $ ;; @ = 0.5 * @ + $
""")
# What may happen to a temporary `@`, with `%` as a second name.
CHANGES = _forms("""
    % = @; @ += $ ;; % = @.view_as(@); % *= $ ;; % = @.float().abs_() ;; @ = @.clone().relu_()
    % = @.detach(); @ -= $; @ = @ + % ;; % = @; @ = $; @ = @ - % ;; @ = @.clone(); @ += $
""")
JOINS = _forms("""
    torch.stack(@) ;; torch.stack(@) ;; torch.stack(@, dim=-1) ;; torch.stack(@, 1) ;; torch.cat(@)
    torch.stack(@).abs() ;; torch.stack(@).max() ;; torch.stack(@) * 2 ;; torch.FloatTensor(@)
    torch.tensor(@, dtype=torch.float64, device=x.device) ;; torch.cat(@, dim=-1) ;; torch.tensor(@)
    sum(@) ;; torch.stack(@).sum(0)
""")
AFTERWARDS = _forms("@ *= 2 ;; @.add_(1) ;; @[0] = 0 ;; @ = @.view(-1) ;; @.unsqueeze_(0)")
# Names that a rewrite might want for itself, or might read a meaning into.
NAMES = "value device shape count positions dtype total weights labels alpha rows x_i".split()
HELPERS = {
    "squash": "def squash(t):\n    return t / (1 + t.abs())",
    "centre": "def centre(t):\n    low = t.min()\n    return t - low",
    "blend": "def blend(p, q, share=0.25):\n    return share * p + (1 - share) * q",
}
