"""Fine-tune the digit classifier on new characters, evaluate it, and use it on an `ImageFolder`."""

import tempfile
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import bp_torch as bp


def write_letters(directory: Path, angles: list[int]) -> Path:
    """Write one subdirectory per letter, with an image for each angle of rotation."""
    for letter in "ACEK":
        (directory / letter).mkdir(parents=True)
        image = Image.new("L", (100, 100), "white")
        ImageDraw.Draw(image).text((50, 50), letter, "black", ImageFont.load_default(70), anchor="mm")
        for angle in angles:
            image.rotate(angle, fillcolor="white").save(directory / letter / f"{angle}.png")
    return directory


with tempfile.TemporaryDirectory() as temporary_directory:
    root = Path(temporary_directory)
    training_directory = write_letters(root / "training", angles=[-10, 0, 10])
    test_directory = write_letters(root / "test", angles=[-5, 5])

    bp.train("digits", epochs=20, out=root / "digits")
    run = bp.train(training_directory, finetune=root / "digits")
    print(bp.evaluate(run, test_directory))

    model = run.model
    features, labels = next(iter(DataLoader(ImageFolder(test_directory, model.transform), batch_size=8)))
    test_accuracy = (model(features).argmax(1) == labels).float().mean().item()
    print(f"Accuracy through a DataLoader: {test_accuracy:.0%}")
