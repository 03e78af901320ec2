"""Fine-tune the pretrained noise detector to tell stars from hot pixels, and denoise with it."""

import torch

import bp_torch as bp

generator = torch.Generator().manual_seed(0)


def generate_star_fields(image_count: int, side: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return images with one-pixel stars and saturated hot pixels, and a mask of the hot pixels."""
    sky, brightness, kind = torch.rand(3, image_count, 1, side, side, generator=generator)
    clean = torch.where(kind < 0.02, 0.4 + 0.3 * brightness, 0.1 + 0.1 * sky)
    hot_mask = kind > 0.99
    return torch.where(hot_mask, 1, clean), hot_mask


detector = bp.load_pretrained("noise-detector").train()
optimizer = torch.optim.Adam(detector.parameters(), lr=1e-3)
for _ in range(20):
    images, hot_mask = generate_star_fields(4, side=32)
    loss = torch.nn.functional.binary_cross_entropy(detector(images), hot_mask.float())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

test_image, hot_mask = generate_star_fields(1, side=64)
error_counts = {}
for name, model in (("pretrained", None), ("fine-tuned", detector)):
    denoised, noise_mask = bp.noise.repair(test_image, model=model, force=True)
    error_counts[name] = int((noise_mask != hot_mask).sum())
    print(f"{name}: {error_counts[name]} misclassified pixels")
