"""Stands in for a model. If the file pause exists, it stops in the middle of its 30th step until a signal comes."""

import os
import signal

import torch

rows = torch.randn(256, 8, generator=torch.Generator().manual_seed(1))
dataset = torch.utils.data.TensorDataset(rows, rows.sum(dim=1, keepdim=True))


def await_signal():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    os.remove("pause")
    os.read(reader, 1)


class Net(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Linear(8, 16), torch.nn.Dropout(0.2), torch.nn.Linear(16, 1))
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        if self.calls == 30 and os.path.exists("pause"):
            await_signal()
        return super().forward(x)
