import torch


def tables(x, kind):
    noise = torch.randn(3).to(x.device)
    data = torch.tensor([1, 2]).to(x.device)
    start = torch.zeros(3, requires_grad=True).to(x.device)
    exact = torch.linspace(0, 1, 3, dtype=torch.float64).float().to(x.device)
    grid = torch.arange(3).expand(2, 3).to(x.device)
    return noise, data, start, exact, grid, torch.ones(3).to(kind), torch.ones(3).to(x)


# ---- calls ----
def calls(device):
    yield tables, (torch.randn(3).to(device), torch.float16)
