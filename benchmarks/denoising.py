"""Evaluate the pretrained denoiser on Set12 and Kodak: python benchmarks/denoising.py DIRECTORY"""

import string
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import numpy as np
import skimage.data
import torch
from measure import measure_seconds, parse_data_directory, print_header, print_row
from PIL import Image, ImageDraw
from scipy.ndimage import median_filter
from skimage.metrics import peak_signal_noise_ratio as psnr
from skimage.restoration import inpaint_biharmonic
from sklearn.datasets import load_sample_images

import bp_torch as bp
from bp_torch import noise
from bp_torch.noise.transforms import to_float_images

BDND_VARIANTS = ("3×3", "7×7", "11×11", "21×21", "two passes", "majority", "ensemble")
PAGE_CHARACTERS = list(3 * string.ascii_lowercase + string.ascii_uppercase + string.digits + string.punctuation)


def corrupt_images(images: list[np.ndarray], density: float, **options: object) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield each clean image with a noisy copy and the true noise mask."""
    for seed, clean in enumerate(images):
        noisy, true_mask = noise.corrupt(clean, density, seed=seed, **options)
        yield clean, noisy, true_mask


def compute_bdnd_masks(image: np.ndarray) -> list[np.ndarray]:
    """Return the noise mask of each of `BDND_VARIANTS`."""
    masks = {window: noise.suspects(image, window) for window in (3, 7, 11, 21)}
    two_pass_mask = masks[3] & masks[21]
    majority_mask = np.sum([masks[7], masks[11], masks[21]], 0) >= 2
    return [*masks.values(), two_pass_mask, majority_mask, noise.detect(image, "ensemble")]


def compute_best_median_psnr(clean: np.ndarray, noisy: np.ndarray) -> float:
    """Return the highest PSNR among median filters from 3×3 to 11×11."""
    return max(psnr(clean, median_filter(noisy, size, mode="nearest", axes=(0, 1))) for size in (3, 5, 7, 9, 11))


def create_text_pages() -> list[np.ndarray]:
    """Return a scanned page, and a page of random words in each of three font sizes."""
    rng = np.random.default_rng(0)
    lines = [" ".join("".join(rng.choice(PAGE_CHARACTERS, rng.integers(1, 9))) for _ in range(20)) for _ in range(40)]
    pages = [skimage.data.page()]
    for font_size in (11, 16, 28):
        page = Image.new("L", (700, 500), 255)
        ImageDraw.Draw(page).multiline_text((5, 5), "\n".join(lines), 0, font_size=font_size)
        pages.append(np.asarray(page))
    return pages


def print_psnr_row(density: float, scores: list[list[float]]) -> None:
    """Print the mean over the images of each column of `scores`."""
    print_row([f"{density:.0%}", *(f"{score:.2f}" for score in np.mean(scores, 0))])


def benchmark_speed(image: np.ndarray) -> None:
    print_header("512×512, seconds", "bp_torch", "inpaint_biharmonic", "Speedup")
    for density in (0.5, 0.9):
        noisy, _ = noise.corrupt(image, density)
        inpaint = partial(inpaint_biharmonic, noisy, noisy % 255 == 0)
        timings = [(measure_seconds(noise.denoise, noisy), measure_seconds(inpaint)) for _ in range(3)]
        denoise_seconds, inpaint_seconds = np.min(timings, 0)
        print_row([f"{density:.0%}", denoise_seconds, inpaint_seconds, f"{inpaint_seconds / denoise_seconds:.1f}×"])


def benchmark_module_speed(datasets: dict[str, list[np.ndarray]]) -> None:
    print_header("64 images of 128×128, seconds", "`denoiser` module", "64 calls of `noise.denoise`", "Ratio")
    denoiser = torch.no_grad()(bp.load_pretrained("denoiser"))
    for (name, images), model in product(datasets.items(), ("fixed", "random")):
        crops = [image[offset:, offset:][:128, :128] for offset in range(0, 128, 8) for image in images][:64]
        batch = torch.stack([to_float_images(noisy) for _, noisy, _ in corrupt_images(crops, 0.3, model=model)])
        timings = [(measure_seconds(denoiser, batch), measure_seconds(denoise_each_image, batch)) for _ in range(3)]
        module_seconds, function_seconds = np.min(timings, 0)
        print_row([f"{name}, {model}, 30%", module_seconds, function_seconds, module_seconds / function_seconds])


def denoise_each_image(batch: torch.Tensor) -> list[torch.Tensor]:
    return [noise.denoise(image) for image in batch]


def benchmark_module_accuracy(datasets: dict[str, list[np.ndarray]]) -> None:
    print_header("dB", "`denoiser` module", "`noise.denoise`", "Largest difference on an image")
    denoiser = torch.no_grad()(bp.load_pretrained("denoiser"))
    noise_types = [("fixed", 0.01), ("fixed", 0.5), ("fixed", 0.9), ("random", 0.1), ("random", 0.5)]
    for (name, images), (model, density) in product(datasets.items(), noise_types):
        scores = []
        for clean, noisy, _ in corrupt_images(images, density, model=model):
            denoised = (255 * denoiser(to_float_images(noisy))).round().byte().permute(1, 2, 0).numpy()
            scores.append([psnr(clean, denoised.reshape(clean.shape)), psnr(clean, noise.denoise(noisy))])
        cells = [*np.mean(scores, 0), np.abs(np.diff(scores)).max()]
        print_row([f"{name}, {model}, {density:.0%}", *(f"{cell:.2f}" for cell in cells)])


def benchmark_false_positives(datasets: dict[str, list[np.ndarray]]) -> None:
    print_header("Clean images: false positives, %", "Learned, mean", "Learned, worst", "Two passes, mean")
    for name, images in datasets.items():
        learned_rates = 100 * np.array([noise.detect(image, "learned", force=True).mean() for image in images])
        bdnd_rates = 100 * np.array([noise.detect(image, "bdnd", force=True).mean() for image in images])
        print_row([name, f"{learned_rates.mean():.4f}", f"{learned_rates.max():.4f}", bdnd_rates.mean()])


def benchmark_salt_and_pepper(images: list[np.ndarray]) -> None:
    print_header("Salt and pepper, dB", "Learned", "Ng & Ma")
    for density in (0.1, 0.5, 0.7, 0.9):
        scores = []
        for clean, noisy, _ in corrupt_images(images, density):
            scores.append([psnr(clean, noise.denoise(noisy, method)) for method in ("learned", "bdnd")])
        print_psnr_row(density, scores)


def benchmark_color(images: list[np.ndarray]) -> None:
    print_header("Salt and pepper on Kodak, dB", "Independent channels", "Whole pixels")
    for density in (0.1, 0.5, 0.9):
        scores = []
        for clean, noisy, true_mask in corrupt_images(images, density):
            whole_pixel_noisy = np.where(true_mask[..., :1], noisy[..., :1], clean)
            scores.append([psnr(clean, noise.denoise(noisy)), psnr(clean, noise.denoise(whole_pixel_noisy))])
        print_psnr_row(density, scores)


def benchmark_saturation(color_images: list[np.ndarray]) -> None:
    print_header("Kodak in grayscale with its brightest tenth saturated, dB", "Learned", "inpaint_biharmonic")
    saturated_images = []
    for image in color_images:
        luma = image.mean(2)
        saturated_images.append((255 * luma / np.quantile(luma, 0.9)).clip(0, 255).round().astype(np.uint8))
    for density in (0.1, 0.5, 0.9):
        scores = []
        for clean, noisy, _ in corrupt_images(saturated_images, density):
            inpainted = inpaint_biharmonic(noisy, noisy % 255 == 0)
            scores.append([psnr(clean, noise.denoise(noisy)), psnr(clean / 255, inpainted)])
        print_psnr_row(density, scores)


def benchmark_random_valued_noise(datasets: dict[str, list[np.ndarray]]) -> None:
    print_header("Random-valued, dB", "Learned", "Best median", "Gain")
    for (name, images), density in product(datasets.items(), (0.2, 0.4, 0.6)):
        scores = []
        for clean, noisy, _ in corrupt_images(images, density, model="random"):
            scores.append([psnr(clean, noise.denoise(noisy)), compute_best_median_psnr(clean, noisy)])
        learned_psnr, median_psnr = np.mean(scores, 0)
        gain = learned_psnr - median_psnr
        print_row([f"{name}, {density:.0%}", f"{learned_psnr:.2f}", f"{median_psnr:.2f}", f"{gain:.1f}"])


def compute_error_percentages(images: list[np.ndarray], density: float, m: int, bright: float) -> np.ndarray:
    """Return the percentage of misclassified pixels for the learned method, followed by each of `BDND_VARIANTS`."""
    cases = list(corrupt_images(images, density, m=m, bright=bright))
    with ThreadPoolExecutor() as pool:
        bdnd_masks = list(pool.map(compute_bdnd_masks, (noisy for _, noisy, _ in cases)))
    error_rates = []
    for (_, noisy, true_mask), masks in zip(cases, bdnd_masks, strict=True):
        predicted_masks = np.array([noise.detect(noisy), *masks])
        error_rates.append((predicted_masks != true_mask).mean((1, 2)))
    return 100 * np.mean(error_rates, 0)


def benchmark_detection(images: list[np.ndarray]) -> None:
    for model_name, bright in (("Model I", 0.5), ("Model II, 75% bright", 0.75), ("Model II, 25% bright", 0.25)):
        print_header(f"{model_name}: misclassified pixels, %", "Learned", "Best BDND in the cell")
        rows = []
        for m, density in product((1, 10, 30, 50), (0.1, 0.5, 0.9)):
            percentages = compute_error_percentages(images, density, m, bright)
            rows.append(percentages)
            print_row([f"m = {m}, {density:.0%}", f"{percentages[0]:.4f}", f"{percentages[1:].min():.4f}"])
        learned_mean, *bdnd_means = np.mean(rows, 0)
        bdnd_summary = ", ".join(f"{name} {mean:.2f}" for name, mean in zip(BDND_VARIANTS, bdnd_means, strict=True))
        print_row(["Mean", f"{learned_mean:.3f}", bdnd_summary])


def main() -> None:
    directory = parse_data_directory(__doc__, "contains data/Set12 and data/kodak")
    set12 = [np.asarray(Image.open(path).convert("L")) for path in sorted(directory.glob("data/Set12/*.png"))]
    kodak = [np.asarray(Image.open(path).convert("RGB")) for path in sorted(directory.glob("data/kodak/*"))]
    other_photos = [*load_sample_images().images, skimage.data.stereo_motorcycle()[0]]
    datasets = {"Set12": set12, "Kodak": kodak}

    benchmark_speed(set12[7])
    benchmark_module_speed(datasets)
    benchmark_module_accuracy(datasets)
    benchmark_false_positives(datasets | {"other photographs": other_photos, "text": create_text_pages()})
    benchmark_salt_and_pepper(set12)
    benchmark_color(kodak)
    benchmark_saturation(kodak)
    benchmark_random_valued_noise(datasets)
    benchmark_detection(set12)


if __name__ == "__main__":
    main()
