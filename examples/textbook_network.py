"""Train the textbook's sigmoid network on 8×8 handwritten digits, in a plain PyTorch loop."""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import bp_torch as bp

torch.manual_seed(0)
images, labels = load_digits(return_X_y=True)  # (1797, 64), with intensities from 0 to 16
inputs = torch.tensor(images / 16, dtype=torch.float32)
train_inputs, test_inputs, train_labels, test_labels = train_test_split(inputs, torch.tensor(labels), random_state=0)
train_targets = torch.nn.functional.one_hot(train_labels).float()

net = bp.nn.MLP([64, 30, 10], activation="sigmoid", output="sigmoid")
optimizer = bp.optim.Momentum(net.parameters(), lr=0.2, momentum=0.8)

for epoch in range(1, 41):
    for batch_indices in torch.randperm(len(train_inputs)).split(16):
        outputs = net(train_inputs[batch_indices])  # v = Σ w·x + b and y = φ(v), layer by layer
        loss = 0.5 * (train_targets[batch_indices] - outputs).square().sum(1).mean()  # E = ½ Σ (t − o)²
        optimizer.zero_grad()
        loss.backward()  # ∂E/∂w = −δ·x
        optimizer.step()  # Δw(n) = −η·∂E/∂w + α·Δw(n − 1)
    if epoch % 10 == 0:
        print(f"epoch {epoch}: loss of the last batch {loss.item():.4f}")

with torch.no_grad():
    test_accuracy = (net(test_inputs).argmax(1) == test_labels).float().mean().item()
print(f"test accuracy: {test_accuracy:.1%}")
