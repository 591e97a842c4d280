import torch


def padded(x, **options):
    return torch.cat([x, torch.zeros(2, **options)])


def counted(x):
    return x + torch.arange(3.0, out=x.new_empty(3))


def shifted(x, torch):
    return x.float() + torch.ones(3)


# ---- calls ----
def calls(device):
    x = torch.randn(3).to(device)
    yield (lambda x: padded(x, device=x.device)), (x,)
    yield counted, (x,)
    backend = type("Backend", (), {"ones": staticmethod(x.new_ones)})
    yield (lambda x: shifted(x, backend)), (x,)
