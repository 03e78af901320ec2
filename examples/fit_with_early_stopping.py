"""Train a classifier with `fit` and early stopping, then save it and load it for inference."""

import tempfile
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import bp_torch as bp

images, labels = load_digits(return_X_y=True)
inputs = torch.tensor(images / 16, dtype=torch.float32)
train_inputs, test_inputs, train_labels, test_labels = train_test_split(inputs, torch.tensor(labels), random_state=0)
train_inputs, validation_inputs, train_labels, validation_labels = train_test_split(
    train_inputs, train_labels, random_state=0
)

net = bp.nn.MLP([64, 64, 10], activation="relu", output="softmax", seed=0)
history = bp.fit(
    net,
    train_inputs,
    train_labels,
    lr=0.05,
    batch_size=32,
    epochs=1000,
    validation=(validation_inputs, validation_labels),
    patience=20,
)
print(f"stopped after {history.epochs} epochs; restored the weights of epoch {history.best_epoch}")

with tempfile.TemporaryDirectory() as directory:
    model_path = Path(directory, "digits.safetensors")
    bp.save(net, model_path)
    model = bp.load(model_path)

with torch.no_grad():
    test_accuracy = (model(test_inputs).argmax(1) == test_labels).float().mean().item()
print(f"test accuracy: {test_accuracy:.1%}")
