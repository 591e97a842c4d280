# line 22: stored-method (fixed, safe): `self.embed` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"
# line 23: stored-method (fixed, safe): `self.finish` stays bound to the original module, so under `nn.DataParallel` replicas use its weights and raise "Expected all tensors to be on the same device"

from torch import nn


class Encoder(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = nn.Linear(width, width)

    def embed(self, x):
        return self.layer(x)

    def forward(self, x):
        return self.embed(x).relu()


class Probe(nn.Module):
    def __init__(self, width, given):
        super().__init__()
        encoder = Encoder(width)
        self.encoder = encoder
        self.given = given

    def forward(self, x):
        return self.given.forward(self.encoder.embed(x)) + self.given(x)
