"""Train an ordinary torch CNN on a `DataLoader` with `fit`, log TensorBoard curves, and save the model."""

import tempfile
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

import bp_torch as bp

torch.manual_seed(0)
pixels, labels = load_digits(return_X_y=True)
images = torch.tensor(pixels / 16, dtype=torch.float32).view(-1, 1, 8, 8)
train_set, validation_set, test_set = random_split(TensorDataset(images, torch.tensor(labels)), [0.7, 0.1, 0.2])

net = nn.Sequential(
    nn.Conv2d(1, 16, 3, padding=1),
    nn.BatchNorm2d(16),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(16 * 4 * 4, 10),  # raw logits, so the default loss is the cross-entropy
)

with tempfile.TemporaryDirectory() as directory:  # with a permanent one: tensorboard --logdir DIRECTORY
    loader = DataLoader(train_set, batch_size=64, shuffle=True)
    bp.fit(net, loader, validation=validation_set, lr=0.05, epochs=6, log_dir=directory, progress=True)
    bp.save(net, Path(directory, "cnn.safetensors"))
    model = bp.load(Path(directory, "cnn.safetensors"))

test_images, test_labels = test_set[:]
with torch.no_grad():
    test_accuracy = (model(test_images).argmax(1) == test_labels).float().mean().item()
print(f"test accuracy: {test_accuracy:.1%}")
