"""Checks that sternway starts no threads beside PyTorch's, and that it works after a fork."""

import multiprocessing
import os

os.environ["STERNWAY_NUM_THREADS"] = "4"

import torch

import sternway as sw
import sternway.torch as swt

LOGITS = torch.randn(200, 16, 256)
LABELS = (torch.randint(1, 256, (16, 40)), [200] * 16, [40] * 16)


def gradient(_=None):
    x = LOGITS.detach().requires_grad_()
    return torch.autograd.grad(swt.ctc_loss(x, *LABELS, from_logits=True), x)[0]


def gradient_bytes():
    return gradient().numpy().tobytes()


def thread_count():
    return len(os.listdir("/proc/self/task"))


torch.set_num_threads(1)
start = thread_count()
expected = gradient()
assert thread_count() == start, "one thread must mean one"

torch.set_num_threads(3)
start = thread_count()
assert torch.equal(gradient(), expected)
shared = thread_count()
assert shared > start, "the kernel must run in parallel"
LOGITS.exp()
assert thread_count() == shared, "PyTorch must find its threads already started"
sw.softmax(LOGITS)
assert thread_count() > shared, "direct calls must keep sternway's own pool"

loader = torch.utils.data.DataLoader(
    range(2), num_workers=2, collate_fn=gradient, multiprocessing_context="fork", timeout=120
)
assert [torch.equal(grad, expected) for grad in loader] == [True, True]

# Unlike a DataLoader's worker, this child keeps three threads, which OpenMP cannot give it.
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(gradient_bytes).get(120) == expected.numpy().tobytes()
print("ok")
