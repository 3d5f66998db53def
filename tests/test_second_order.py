"""The quicker layers of MAML's inner loop have torch's values and exact derivatives."""

from functools import partial

import pytest
import torch
from torch.nn import functional

from fslbench_meta_learning import batching, second_order
from samples import make_method, make_task


def torch_batch_norm(maps, weight, bias, eps):
    return functional.batch_norm(maps, None, None, weight, bias, training=True, eps=eps)


CONVOLUTION = (second_order.conv2d, functional.conv2d)
POOLING = (second_order.max_pool2d, functional.max_pool2d)
LAYERS = {
    "strided": (*CONVOLUTION, [(3, 2, 3, 3), (3,)], {"stride": (2, 2), "padding": (1, 1)}),
    "grouped": (*CONVOLUTION, [(4, 1, 2, 2)], {"dilation": (2, 1), "groups": 2}),
    "same": (*CONVOLUTION, [(3, 2, 3, 3)], {"padding": "same"}),
    "pooled": (*POOLING, [], {"kernel_size": 2}),
    "overlapping": (*POOLING, [], {"kernel_size": 3, "stride": 2, "padding": 1}),
    "normalised": (second_order.batch_norm, torch_batch_norm, [(2,), (2,)], {"eps": 0.1}),
}


@pytest.mark.parametrize("name", LAYERS)
def test_values_and_two_orders_of_derivatives(name):
    ours, theirs, shapes, options = LAYERS[name]
    inputs = [torch.randn(shape).double().requires_grad_() for shape in [(2, 2, 5, 4), *shapes]]
    torch.testing.assert_close(ours(*inputs, **options), theirs(*inputs, **options))
    assert torch.autograd.gradcheck(partial(ours, **options), inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(partial(ours, **options), inputs, fast_mode=True)


@pytest.mark.parametrize("backbone", ["maml4", "signed4", "strided4"])
@pytest.mark.parametrize("batch_statistics", [False, True])
@pytest.mark.parametrize("first_order", [False, True])
def test_episodes_one_by_one_equal_episodes_at_once(
    backbone, batch_statistics, first_order, monkeypatch
):
    options = {"batch_statistics": batch_statistics, "first_order": first_order, "inner_steps": 2}
    task = make_task((3, 32, 32), ways=3, queries=1).map(torch.Tensor.double)

    def outcome(most_pixels):
        monkeypatch.setattr(batching, "MOST_PIXELS_FOR_VMAP", most_pixels)
        method = make_method("maml", (3, 32, 32), backbone=backbone, **options).double().train()
        gradients = torch.autograd.grad(method.loss(task), list(method.parameters()))
        with torch.no_grad():
            return gradients, method.eval().classify(task)

    torch.testing.assert_close(outcome(0), outcome(10**9))
