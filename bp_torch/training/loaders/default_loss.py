"""The default loss of a torch classifier that returns raw logits."""

import torch
from torch import Tensor, nn

from bp_torch.engines.base import Samples
from bp_torch.nn.activations import Activation, Linear
from bp_torch.nn.inspection import find_output_activation, temporary_mode
from bp_torch.nn.losses import BinaryCrossEntropy, CrossEntropy, Loss
from bp_torch.nn.mlp import MLP

# Autograd's nodes for the bounded functions that a `forward` may call without a module.
BOUNDED_FUNCTION_NODES = ("SoftmaxBackward", "SigmoidBackward", "TanhBackward")
SHAPE_FUNCTION_NODES = ("ViewBackward", "SqueezeBackward", "SelectBackward")  # these may follow such a function


def select_logits_loss(net: nn.Module, samples: Samples) -> Loss | None:
    """Return the cross-entropy if `samples` has class labels and `net` returns raw logits, and otherwise None.

    An `MLP` declares its output activation, so it keeps the default that it has on tensors.
    """
    if not samples.has_classes or isinstance(net, MLP) or not _returns_logits(net, samples.inputs[:2]):
        return None
    return BinaryCrossEntropy(None) if samples.targets.shape[1] == 1 else CrossEntropy(None)


def _returns_logits(net: nn.Module, inputs: Tensor) -> bool:
    last_module = find_output_activation(net, inputs)
    if isinstance(last_module, Activation):
        return isinstance(last_module, Linear)
    if isinstance(last_module, nn.Softmax | nn.Sigmoid):
        return False
    with temporary_mode(net, training=False), torch.enable_grad():
        node = net(inputs).grad_fn
    while node and node.name().startswith(SHAPE_FUNCTION_NODES):
        node = node.next_functions[0][0]
    return not (node and node.name().startswith(BOUNDED_FUNCTION_NODES))
