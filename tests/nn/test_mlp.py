import copy

import pytest
import torch
from torch import nn

import bp_torch as bp

ACTIVATION_NAMES = ["threshold", "piecewise-linear", "sigmoid:2", "tanh", "gaussian", "linear", "relu", "lateral:2"]


@pytest.fixture
def net():
    return bp.MLP([4] + [5] * len(ACTIVATION_NAMES) + [3], ACTIVATION_NAMES, "softmax", init="unit", seed=0)


@pytest.fixture
def inputs():
    return torch.randn(6, 4, generator=torch.Generator().manual_seed(0))


def get_parameter_shapes(model):
    return [parameter.shape for parameter in model.parameters()]


def test_mlp_orders_parameters_as_weight_then_bias_per_layer():
    assert get_parameter_shapes(bp.MLP([64, 30, 10])) == [(30, 64), (30,), (10, 30), (10,)]
    assert get_parameter_shapes(bp.MLP([3, 2], bias=False)) == [(2, 3)]


def test_mlp_seed_is_reproducible_without_advancing_the_global_generator():
    rng_state = torch.get_rng_state()
    torch.testing.assert_close(bp.MLP([3, 4, 2], seed=1).state_dict(), bp.MLP([3, 4, 2], seed=1).state_dict())
    assert torch.equal(rng_state, torch.get_rng_state())


@pytest.mark.parametrize(
    "arguments",
    [
        {"sizes": [3]},
        {"sizes": [3, 0, 1]},
        {"sizes": [3, 2, 1], "init": "zeros"},
        {"sizes": [3, 2, 1], "activation": "softmax"},
        {"sizes": [3, 2, 1], "activation": ["tanh", "tanh"]},
        {"sizes": [3, 1], "init": "big"},
        {"sizes": [10**5, 10**5]},
    ],
)
def test_mlp_rejects_invalid_arguments(arguments):
    with pytest.raises(bp.InputError):
        bp.MLP(**arguments)


def test_mlp_logits_are_the_input_of_the_output_activation(net, inputs):
    torch.testing.assert_close(net.logits(inputs).softmax(-1), net(inputs))


def test_mlp_supports_the_standard_module_operations(net, inputs):
    sequential = nn.Sequential(nn.Identity(), net, bp.Linear())
    reloaded = bp.MLP(net.sizes, ACTIVATION_NAMES, "softmax")
    reloaded.load_state_dict(net.state_dict())
    exported = torch.export.export(net, (inputs,)).module()
    for model in (sequential, reloaded, copy.deepcopy(net), torch.func.vmap(net), exported):
        torch.testing.assert_close(model(inputs), net(inputs))
    assert sequential.double()(inputs.double()).dtype == torch.float64
    assert sequential.to("meta")(inputs.double().to("meta")).shape == (6, 3)


def test_mlp_compiles_to_one_graph_with_equal_gradients(net, inputs):
    compiled = torch.compile(net, fullgraph=True, backend="aot_eager")
    actual = torch.autograd.grad(compiled(inputs)[:, 0].sum(), list(net.parameters()))
    expected = torch.autograd.grad(net(inputs)[:, 0].sum(), list(net.parameters()))
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    "build_layers",
    [
        lambda prelu: bp.MLP([4, 8, 8, 2], prelu, nn.PReLU()).layers,
        lambda prelu: bp.MLP([4, 8, 8, 2], [prelu] * 2, nn.PReLU()).layers,
        lambda prelu: bp.MLP([4, 8, 8, 2], prelu, prelu).layers,
        lambda prelu: bp.Recurrent([4, 8, 8, 2], prelu, prelu).cell.layers,
    ],
    ids=["single", "list", "output", "recurrent"],
)
def test_mlp_does_not_share_activation_parameters_between_layers(build_layers):
    layers = build_layers(nn.PReLU(init=0.25))
    assert len({layer.activation.weight.data_ptr() for layer in layers}) == 3
    assert [layer.activation.weight.item() for layer in layers] == [0.25] * 3


def test_mlp_state_dict_contains_only_the_parameters(net):
    assert list(net.state_dict()) == [name for name, _ in net.named_parameters()]


def copy_through_model_file(model):
    bp.save(model, "model.safetensors")
    return bp.load("model.safetensors")


def copy_through_state_dict(model):
    torch.save(model.state_dict(), "state.pt")
    destination = copy.deepcopy(model)
    for module in destination.modules():
        if isinstance(module, bp.MLP):
            module.reset_parameters(seed=1)
    destination.load_state_dict(torch.load("state.pt", weights_only=True))
    return destination


@pytest.mark.parametrize("copy_model", [copy.deepcopy, copy_through_model_file, copy_through_state_dict])
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("is_untrained", [False, True])
def test_is_untrained_is_preserved_by_copying(copy_model, is_nested, is_untrained):
    net = bp.MLP([1, 12, 1], seed=0).double()
    if not is_untrained:
        net.layers[0].bias.data[3] = 1
    copied_net = copy_model(nn.Sequential(bp.Predictor(net)))[0].net if is_nested else copy_model(net)
    assert copied_net.is_untrained() == is_untrained


def test_is_untrained_is_false_after_loading_weights_of_another_init():
    net = bp.MLP([1, 12, 1], seed=0)
    net.load_state_dict(bp.MLP([1, 12, 1], init="small", seed=0).state_dict())
    assert not net.is_untrained()


def test_is_untrained_is_false_after_loading_a_dict_without_metadata():
    net = bp.MLP([1, 12, 1], seed=0)
    net.load_state_dict(dict(bp.MLP([1, 12, 1], seed=1).state_dict()))
    assert not net.is_untrained()
