"""Run the pretrained denoiser on the batches of a `DataLoader`, and export it to denoiser.onnx."""

import skimage.data
import torch
from PIL import Image
from torch.utils.data import DataLoader

import bp_torch as bp

denoiser = bp.load_pretrained("denoiser")

samples = []
for top in range(0, 256, 64):
    clean = skimage.data.coins()[top : top + 64, :96]
    noisy, _ = bp.noise.corrupt(clean, density=0.2, seed=top)
    samples.append((denoiser.transform(Image.fromarray(noisy)), denoiser.transform(clean)))

noisy_batch, clean_batch = next(iter(DataLoader(samples, batch_size=4)))
with torch.no_grad():
    denoised_batch = denoiser(noisy_batch)
noisy_psnr = -10 * (noisy_batch - clean_batch).square().mean().log10()
denoised_psnr = -10 * (denoised_batch - clean_batch).square().mean().log10()
print(f"PSNR: {noisy_psnr:.1f} dB noisy, {denoised_psnr:.1f} dB denoised")

bp.export(denoiser, "denoiser.onnx")
