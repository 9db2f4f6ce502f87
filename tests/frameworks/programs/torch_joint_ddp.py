"""As torch_ddp.py, for the joint loss: with the whole model wrapped, and with only its joiner."""

import copy
import os
import sys

os.environ["GLOO_SOCKET_IFNAME"] = "lo"

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import sternway.torch as swt

PROCESSES = 2


class Joiner(torch.nn.Linear):
    def forward(self, encoded, predicted):
        return super().forward(torch.tanh(encoded + predicted))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.joiner = Joiner(8, 5, dtype=torch.float64)

    def forward(self, encoded, predicted, *labels):
        return swt.joint_rnnt_loss(encoded, predicted, self.joiner, *labels, blank=0)


def train(rank):
    dist.init_process_group("gloo", f"file://{sys.argv[1]}", world_size=PROCESSES, rank=rank)
    torch.manual_seed(0)
    encoded, predicted = torch.randn(4, 300, 8).double(), torch.randn(4, 8, 8).double()
    # The ranks run the joiner on different numbers of nodes.
    labels = (torch.randint(1, 5, (4, 7)), torch.tensor([300, 9, 280, 5]), torch.tensor([7, 2, 6, 0]))
    alone = Model()
    whole, part = DistributedDataParallel(copy.deepcopy(alone)), copy.deepcopy(alone)
    part.joiner = DistributedDataParallel(part.joiner)

    for _ in range(2):  # a reduction that is left open fails in the next step
        swt.rnnt_loss(alone.joiner(encoded[:, :, None], predicted[:, None]), *labels, blank=0).backward()
        for model in (whole, part):
            model(*(x[rank::PROCESSES] for x in (encoded, predicted, *labels))).backward()
            for actual, expected in zip(model.parameters(), alone.parameters(), strict=True):
                torch.testing.assert_close(actual.grad, expected.grad)
    os.write(1, f"rank {rank} agrees\n".encode())
    dist.destroy_process_group()


torch.multiprocessing.start_processes(train, nprocs=PROCESSES, start_method="fork")
