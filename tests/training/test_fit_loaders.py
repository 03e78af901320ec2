"""`fit` on a `Dataset` or a `DataLoader`."""

import copy
import random
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler, Subset, TensorDataset, random_split
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import bp_torch as bp
from bp_torch.training.checkpoint import load_checkpoint, save_checkpoint
from bp_torch.training.loaders.stream import SMALL_BATCHES_PER_READ


class MappedDataset(Dataset):
    """Applies `transform` to each tuple of rows, so `fit` cannot read the tensors directly."""

    def __init__(self, *tensors, transform=lambda *sample: sample):
        self.tensors, self.transform = tensors, transform

    def __len__(self):
        return len(self.tensors[0])

    def __getitem__(self, index):
        return self.transform(*(tensor[index] for tensor in self.tensors))


class StreamedDataset(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)


class FunctionalOutput(nn.Linear):
    def __init__(self, function, output_count=3):
        super().__init__(5, output_count, dtype=torch.float64)
        self.function = function

    def forward(self, x):
        return self.function(super().forward(x))


def create_mlp(output="softmax", **options):
    return bp.MLP([5, 6, 3], "tanh", output, seed=0, **options).double()


def create_cnn(dropout=0.0):
    torch.manual_seed(0)
    features = [nn.Unflatten(1, (1, 5)), nn.Conv1d(1, 2, 3), nn.Flatten(), nn.BatchNorm1d(6), nn.ReLU()]
    return nn.Sequential(*features, nn.Dropout(dropout), nn.Linear(6, 3)).double()


def assert_same_training(actual, expected):
    assert (actual.stopped, actual.best_epoch, actual.restarts) == (
        expected.stopped,
        expected.best_epoch,
        expected.restarts,
    )
    np.testing.assert_allclose(actual.errors, expected.errors, rtol=1e-9)
    np.testing.assert_allclose(np.array(actual.validation, float), np.array(expected.validation, float), rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "stop_reason"),
    [
        ({"optimizer": "adamw", "weight_decay": 0.1, "schedule": "cosine", "error": "rms"}, "epochs"),
        ({"optimizer": "rprop", "shuffle": False, "error": "max"}, "epochs"),
        ({"class_weight": "balanced", "reduction": "sum", "lr": 0.01, "l1": 0.01, "error": "sum"}, "epochs"),
        ({"class_weight": [1, 2, 0], "loss": "huber", "seed": 3, "every": 2}, "epochs"),
        ({"distort": lambda inputs, _: inputs / 2}, "epochs"),
        ({"goal": 0.6}, "goal"),
        ({"patience": 1, "lr": 3.0, "restarts": 1, "epochs": 30}, "patience"),
    ],
)
def test_fit_on_dataset_equals_fit_on_tensors(options, stop_reason, blobs, monkeypatch):
    monkeypatch.setattr("bp_torch.training.loaders.engine.BATCHES_PER_REDUCTION", 2)
    training, validation = [tensor[:44] for tensor in blobs], [tensor[44:] for tensor in blobs]
    options = {"epochs": 4, "batch_size": 10} | options
    expected_net, net = create_mlp(dropout=0.1), create_mlp(dropout=0.1)
    expected = bp.fit(expected_net, *training, validation=validation, engine="tensor", **options)
    actual = bp.fit(net, MappedDataset(*training), validation=MappedDataset(*validation), **options)
    assert (actual.engine, actual.stopped) == ("autograd", stop_reason)
    assert_same_training(actual, expected)
    torch.testing.assert_close(net.state_dict(), expected_net.state_dict())


@pytest.mark.parametrize("streamed_split", ["training", "validation"])
def test_fit_mixes_tensors_with_weighted_iterable_dataset(streamed_split, blobs):
    inputs, targets, weights = blobs[0], blobs[0][:, :3].sin(), torch.linspace(0, 2, 60).double()
    tensors, stream = (inputs, targets, weights), StreamedDataset(list(zip(inputs, targets, weights, strict=True)))
    tensor_arguments = {"inputs": inputs, "targets": targets, "sample_weight": weights}
    options = {"epochs": 2, "shuffle": False, "lr": 0.01}
    expected = bp.fit(create_mlp("linear"), **tensor_arguments, validation=tensors, **options)
    if streamed_split == "training":
        actual = bp.fit(create_mlp("linear"), stream, validation=tensors, **options)
    else:
        actual = bp.fit(create_mlp("linear"), **tensor_arguments, validation=stream, **options)
        assert actual.engine == "numba"
    assert_same_training(actual, expected)


def test_fit_of_cnn_with_logits_equals_plain_cross_entropy_loop(blobs):
    def create_loader():
        return DataLoader(TensorDataset(*blobs), 25, shuffle=True, generator=torch.Generator().manual_seed(1))

    reference, loader = create_cnn(), create_loader()
    optimizer = torch.optim.Adam(reference.parameters(), 0.01)
    for _ in range(2):
        for inputs, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(reference(inputs), labels).backward()
            optimizer.step()

    net = create_cnn()
    bp.fit(net, create_loader(), optimizer=torch.optim.Adam(net.parameters(), 0.01), epochs=2, validation=blobs)
    torch.testing.assert_close(net.state_dict(), reference.state_dict())
    assert not net.training


def test_default_loss_of_single_logit_is_binary_cross_entropy(blobs):
    inputs, labels = blobs[0], (blobs[1] > 0).long()
    net, dataset = FunctionalOutput(lambda x: x[:, 0], output_count=1), TensorDataset(inputs, labels)
    result = bp.fit(net, dataset, validation=dataset, epochs=1).validation[-1]
    logits = net(inputs).detach()
    assert result.error == pytest.approx(nn.functional.binary_cross_entropy_with_logits(logits, labels.double()))
    assert result.accuracy == pytest.approx(((logits > 0) == labels).double().mean())


def test_default_loss_does_not_treat_functional_sigmoid_as_logits(blobs):
    net = FunctionalOutput(lambda x: x.sigmoid().view(-1, 3))
    expected = bp.fit(copy.deepcopy(net), *blobs, loss="squared", epochs=1)
    assert_same_training(bp.fit(net, TensorDataset(*blobs), epochs=1), expected)


def test_fit_trains_batch_normalization_with_last_batch_of_one_sample(blobs):
    history = bp.fit(net := create_cnn(), DataLoader(TensorDataset(*blobs), 59), epochs=2)
    assert history.progress.state["step"] == 4
    assert net[3].num_batches_tracked == 2


def test_plain_mlp_on_tensor_dataset_uses_compiled_engine(blobs):
    training, validation = random_split(TensorDataset(*blobs), [45, 15])
    training = Subset(training, range(40))
    for shuffle in (False, True):
        options = {"batch_size": 7, "shuffle": shuffle, "epochs": 2}
        expected = bp.fit(create_mlp(), *training[list(range(40))], validation=validation[:], **options)
        on_loader = bp.fit(create_mlp(), DataLoader(training, 7, shuffle), validation=DataLoader(validation), epochs=2)
        on_dataset = bp.fit(create_mlp(), training, validation=validation, **options)
        for actual in (on_loader, on_dataset):
            assert actual.engine == "numba"
            assert_same_training(actual, expected)


def test_plain_mlp_reads_customized_loader_batch_by_batch(blobs):
    dataset = TensorDataset(*blobs)
    loaders_and_step_counts = [
        (DataLoader(dataset, 25, drop_last=True), 2),
        (DataLoader(dataset, 10, sampler=RandomSampler(dataset, num_samples=30)), 3),
        (DataLoader(dataset, 20, collate_fn=lambda _: blobs), 3),
        (DataLoader(dataset, batch_sampler=[[0, 1], [2]]), 2),
    ]
    for loader, step_count in loaders_and_step_counts:
        history = bp.fit(create_mlp(), loader, epochs=1)
        assert (history.engine, history.progress.state["step"]) == ("autograd", step_count)


def test_resume_is_exact_and_global_generators_are_unchanged(blobs):
    def add_noise(inputs, label):
        return inputs + torch.rand(5) + random.random() + np.random.rand(), label

    def get_rng_states():
        return torch.get_rng_state().tolist(), random.getstate(), repr(np.random.get_state())

    loader = DataLoader(MappedDataset(*blobs, transform=add_noise), 16, shuffle=True)
    nets = [create_cnn(dropout=0.3) for _ in range(4)]
    rng_states = get_rng_states()
    expected = bp.fit(nets[0], loader, validation=loader, epochs=4)
    assert get_rng_states() == rng_states

    torch.manual_seed(1)
    save_checkpoint(bp.fit(nets[1], loader, validation=loader, epochs=2), "checkpoint")
    actual = bp.fit(nets[2], loader, validation=loader, epochs=4, resume=load_checkpoint("checkpoint")[0])
    assert_same_training(actual, expected)
    torch.testing.assert_close(nets[2].state_dict(), nets[0].state_dict(), rtol=0, atol=0)
    assert bp.fit(nets[3], loader, epochs=1, seed=1).errors[0] != expected.errors[0]


@pytest.mark.parametrize("completed_epochs", [0, 1])
@pytest.mark.parametrize("stop_reason", ["interrupted", "diverged"])
def test_fit_restores_last_completed_epoch(stop_reason, completed_epochs, blobs):
    read_counts = iter(range(1000))

    def fail_in_second_batch(inputs, label):
        if next(read_counts) < 60 * completed_epochs + 30:
            return inputs, label
        if stop_reason == "interrupted":
            raise KeyboardInterrupt
        return torch.full_like(inputs, 1e308), label

    expected_net, net = create_cnn(), create_cnn()
    bp.fit(expected_net, MappedDataset(*blobs), batch_size=20, epochs=completed_epochs)
    history = bp.fit(net, MappedDataset(*blobs, transform=fail_in_second_batch), batch_size=20)
    assert (history.stopped, history.epochs) == (stop_reason, completed_epochs)
    torch.testing.assert_close(net.state_dict(), expected_net.state_dict())


def test_fit_reads_each_batch_once_and_keeps_few_in_memory(blobs):
    references, live_counts = [], []

    def collate(samples):
        inputs = np.stack([inputs.numpy() for inputs, _ in samples])
        live_counts.append(sum(reference() is not None for reference in references))
        references.append(weakref.ref(inputs))
        return inputs, torch.stack([label for _, label in samples])

    bp.fit(create_cnn(), DataLoader(MappedDataset(*blobs), 3, collate_fn=collate), epochs=2)
    assert len(references) == 40
    assert max(live_counts) <= 4


def test_fit_reads_only_a_few_batches_ahead_of_the_network(blobs):
    read_samples, read_counts = [], []
    dataset = MappedDataset(*blobs, transform=lambda *sample: read_samples.append(sample) or sample)
    net = create_cnn()
    net.register_forward_hook(lambda *_: read_counts.append(len(read_samples)) if net.training else None)
    bp.fit(net, dataset, batch_size=2, epochs=1)
    assert len(read_counts) == 30
    assert max(count - 2 * step for step, count in enumerate(read_counts)) <= 2 * SMALL_BATCHES_PER_READ


def test_fit_trains_on_image_folder():
    for index in range(8):
        Path("images", str(index % 2)).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), ["red", "blue"][index % 2]).save(f"images/{index % 2}/{index}.png")
    net, dataset = nn.Sequential(nn.Conv2d(3, 2, 4), nn.Flatten()), ImageFolder("images", ToTensor())
    assert bp.fit(net, dataset, validation=dataset, epochs=5).validation[-1].accuracy == 1
    with pytest.raises(bp.InputError, match="yields Pillow images; give it a transform"):
        bp.fit(net, ImageFolder("images"))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda x, t: {"x": x, "t": t}, r"a dict with the keys \['x', 't'\]"),
        (lambda x, t: x, "a single Tensor without targets"),
        (lambda x, t: (x,), "a sequence of length 1"),
        (lambda x, t: (x, "cat"), "targets of a training batch must be one tensor"),
        (lambda x, t: (x, None), "not numbers"),
        (lambda x, t: (x[: 3 + t], t), "different shapes"),
        (lambda x, t: (x, t, 7), "third element of a training batch is sample_weight"),
        (lambda x, t: (x, t, -1.0), "got -1 to -1"),
        (lambda x, t: (x, t + 1), "labels 0 to 2, got 1 to 3"),
        (lambda x, t: (x / t, t), "NaN or infinity"),
    ],
)
def test_fit_rejects_invalid_samples(transform, message, blobs):
    with pytest.raises(bp.InputError, match=message):
        bp.fit(create_cnn(), MappedDataset(*blobs, transform=transform))


def test_fit_rejects_invalid_label_in_later_batch(blobs):
    blobs[1][-1] = -1
    with pytest.raises(bp.InputError, match="labels 0 to 2, got -1 to 2"):
        bp.fit(create_cnn(), DataLoader(TensorDataset(*blobs), 20))


def test_fit_rejects_exhausted_iterable_dataset(blobs):
    with pytest.raises(bp.InputError, match="must start again on each call of __iter__"):
        bp.fit(create_cnn(), StreamedDataset(zip(*blobs, strict=True)), epochs=2)


@pytest.mark.parametrize(
    ("is_loader", "name", "value"),
    [
        (True, "batch_size", 5),
        (True, "shuffle", True),
        (True, "targets", [0]),
        (True, "sample_weight", [1.0]),
        (True, "optimizer", "lm"),
        (False, "batch_size", None),
        (False, "engine", "numba"),
        (False, "interleave", True),
        (False, "code", "binary"),
    ],
)
def test_fit_rejects_unsupported_argument_by_name(is_loader, name, value, blobs):
    dataset = MappedDataset(*blobs)
    with pytest.raises(bp.InputError, match=f"^{name}"):
        bp.fit(create_mlp(), DataLoader(dataset, 20) if is_loader else dataset, **{name: value})
