"""Time `fit` on a `DataLoader` against the plain torch loop, for small CNNs: python benchmarks/loaders.py"""

import statistics

import torch
from measure import measure_seconds, print_header, print_row
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bp_torch as bp

CASES = [(28, 64), (28, 32), (8, 32)]  # the side of an image, and the batch size
BATCHES_PER_EPOCH = 32
EPOCH_COUNT = 3
ROUND_COUNT = 11
LR, MOMENTUM = 0.01, 0.9


def create_network(image_side: int) -> nn.Module:
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for in_channels, out_channels in ((1, 16), (16, 32)):
        layers += [nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.BatchNorm2d(out_channels)]
        layers += [nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * (image_side // 4) ** 2, 10))


def train_with_plain_loop(net: nn.Module, loader: DataLoader) -> None:
    optimizer = torch.optim.SGD(net.parameters(), lr=LR, momentum=MOMENTUM)
    for _ in range(EPOCH_COUNT):
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(images), labels).backward()
            optimizer.step()


def train_with_fit(net: nn.Module, loader: DataLoader) -> None:
    history = bp.fit(net, loader, lr=LR, momentum=MOMENTUM, epochs=EPOCH_COUNT)
    assert history.epochs == EPOCH_COUNT


def measure_case(image_side: int, batch_size: int) -> list[object]:
    """Time whole calls, including the setup of `fit`. Each round runs both trainers, in alternating order."""
    sample_count = BATCHES_PER_EPOCH * batch_size
    dataset = TensorDataset(torch.rand(sample_count, 1, image_side, image_side), torch.arange(sample_count) % 10)
    loader = DataLoader(dataset, batch_size, shuffle=True)
    seconds = {train_with_plain_loop: [], train_with_fit: []}
    for round_index in range(1 + ROUND_COUNT):
        for train in reversed(seconds) if round_index % 2 else seconds:
            seconds[train].append(measure_seconds(train, create_network(image_side), loader))
    plain_seconds, fit_seconds = (values[1:] for values in seconds.values())  # the first round is the warm-up

    ratios = [fit / plain for plain, fit in zip(plain_seconds, fit_seconds, strict=True)]
    lower_quartile, median_ratio, upper_quartile = statistics.quantiles(ratios)
    step_count = EPOCH_COUNT * BATCHES_PER_EPOCH
    milliseconds = [1000 * statistics.median(values) / step_count for values in (plain_seconds, fit_seconds)]
    name = f"{image_side}×{image_side}, batch {batch_size}"
    return [name, *milliseconds, median_ratio, f"{lower_quartile:.2f} to {upper_quartile:.2f}"]


if __name__ == "__main__":
    print_header("Images", "Plain loop, ms per step", "`fit`, ms per step", "Median ratio", "Quartiles")
    for case in CASES:
        print_row(measure_case(*case))
