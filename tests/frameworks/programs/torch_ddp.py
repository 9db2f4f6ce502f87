"""Two processes meet at the given file. Each takes half a batch, and must get the joined gradient."""

import copy
import os
import sys

os.environ["GLOO_SOCKET_IFNAME"] = "lo"

import torch
import torch.distributed as dist

import sternway.torch as swt

PROCESSES = 2


def train(rank):
    dist.init_process_group("gloo", f"file://{sys.argv[1]}", world_size=PROCESSES, rank=rank)
    share = slice(rank, None, PROCESSES)

    torch.manual_seed(0)
    features = torch.randn(30, 6, 8, dtype=torch.float64)
    labels = (torch.randint(1, 5, (6, 7)), torch.randint(14, 31, (6,)), torch.randint(1, 8, (6,)))
    alone = torch.nn.Linear(8, 5, dtype=torch.float64)
    together = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone))

    torch.nn.functional.ctc_loss(alone(features).log_softmax(-1), *labels).backward()
    swt.ctc_loss(together(features[:, share]), *(x[share] for x in labels), from_logits=True).backward()
    for actual, expected in zip(together.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(actual.grad, expected.grad)
    os.write(1, f"rank {rank} agrees\n".encode())
    dist.destroy_process_group()


# Forked, so that PyTorch is imported once.
torch.multiprocessing.start_processes(train, nprocs=PROCESSES, start_method="fork")
