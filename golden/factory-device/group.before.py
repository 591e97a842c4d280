import torch


def spotlight(image):
    height, width = image.shape
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    radius = torch.tensor(2.0)  # A 0-dim operand works from the CPU.
    beam = torch.exp(-(rows**2 + columns**2) / radius) + torch.eye(height, width)
    return image * beam


# ---- calls ----
def calls(device):
    yield spotlight, (torch.randn(3, 4).to(device).requires_grad_(),)
