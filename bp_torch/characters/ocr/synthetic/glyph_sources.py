"""The sources of glyphs for synthetic text: MNIST, fonts and stroke templates."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont
from skimage.morphology import skeletonize

from bp_torch.characters.ocr.synthetic.random_choice import sample_item
from bp_torch.characters.ocr.synthetic.strokes import (
    Glyph,
    generate_scribble,
    generate_stroke_glyph,
    load_stroke_templates,
)
from bp_torch.runs.split import Split

FONT_SIZE = 64  # pixels
LEFT_MARGIN = FONT_SIZE // 4  # pixels between the left border of a rendered character and its origin
MISSING_CHARACTER = "\uffff"  # a noncharacter, which every font renders as its missing-glyph symbol
UPSAMPLED_MNIST_SIZE = 64  # pixels; upsampling makes the skeleton smooth
DIGIT_SOURCES = ("mnist_skeleton", "strokes", "font", "mnist_bitmap")


def find_matplotlib_fonts() -> list[Path]:
    """Return the paths of the DejaVu and STIX fonts that are bundled with Matplotlib."""
    import matplotlib

    directory = Path(matplotlib.get_data_path(), "fonts", "ttf")
    patterns = ("DejaVu*[!y].ttf", "STIXGeneral*.ttf")  # excludes the "Display" fonts, which have no letters
    return sorted(path for pattern in patterns for path in directory.glob(pattern))


def find_fonts(directory: Path) -> list[Path]:
    """Return the paths of all TrueType and OpenType fonts under `directory`."""
    return sorted(path for path in directory.rglob("*") if path.suffix.lower() in (".ttf", ".otf"))


class Font:
    """A font with a cache of its glyphs, both filled and skeletonized."""

    def __init__(self, path: Path) -> None:
        self.font = ImageFont.truetype(path, FONT_SIZE)
        _, self.digit_top, _, self.baseline = self.font.getbbox("8")
        self.glyph_cache: dict[tuple[str, bool], Glyph] = {}

    def get_glyph(self, character: str, as_skeleton: bool) -> Glyph:
        """Return the glyph of `character`, falling back to a stroke template if the font does not define it."""
        key = (character, as_skeleton)
        if key not in self.glyph_cache:
            if not self.has_glyph(character):
                fallback_character = character if character in load_stroke_templates() else "?"
                return generate_stroke_glyph(fallback_character, np.random.default_rng(0))
            image = self._render_character(character)
            self.glyph_cache[key] = _convert_image_to_glyph(image, self.digit_top, self.baseline, as_skeleton)
        return self.glyph_cache[key]

    def has_glyph(self, character: str) -> bool:
        image = self._render_character(character)
        return bool(image.any()) and not np.array_equal(image, self._render_character(MISSING_CHARACTER))

    def get_advance(self, character: str) -> float:
        """Return the advance width of `character`, in digit heights."""
        return self.font.getlength(character) / (self.baseline - self.digit_top)

    def _render_character(self, character: str) -> np.ndarray:
        image = Image.new("L", (2 * FONT_SIZE, 2 * FONT_SIZE))
        ImageDraw.Draw(image).text((LEFT_MARGIN, 0), character, 255, self.font)
        return np.asarray(image)


class GlyphSources:
    """The fonts and MNIST digits from which glyphs are sampled. If `mnist` is None, stroke templates replace it."""

    def __init__(
        self, mnist: Split | None, print_font_paths: Sequence[Path], handwriting_font_paths: Sequence[Path] = ()
    ) -> None:
        self.print_fonts = [Font(path) for path in print_font_paths]
        self.handwriting_fonts = [Font(path) for path in handwriting_font_paths] or self.print_fonts
        self.mnist_images: dict[str, np.ndarray] = {}
        self.skeleton_cache: dict[tuple[str, int], Glyph] = {}
        if mnist:
            for digit in range(10):
                self.mnist_images[str(digit)] = mnist.inputs[mnist.targets == digit].view(-1, 28, 28).numpy()

    def sample_digit(self, digit: str, source: str, rng: Generator) -> Glyph:
        """Return a random handwritten glyph of `digit` from `source`, which is one of `DIGIT_SOURCES`."""
        if source == "font":
            return sample_item(self.handwriting_fonts, rng).get_glyph(digit, as_skeleton=True)
        if source == "strokes" or not self.mnist_images:
            return generate_stroke_glyph(digit, rng)
        images = self.mnist_images[digit]
        index = int(rng.integers(len(images)))
        if source == "mnist_bitmap":
            return _convert_mnist_to_glyph(images[index], as_skeleton=False)
        if (digit, index) not in self.skeleton_cache:
            self.skeleton_cache[digit, index] = _convert_mnist_to_glyph(images[index], as_skeleton=True)
        return self.skeleton_cache[digit, index]

    def sample_non_digit(self, character: str, font: Font, rng: Generator) -> Glyph:
        """Return the skeleton of a letter in `font` or, for "?", a scribble or a symbol from the stroke templates."""
        if character != "?":
            return font.get_glyph(character, as_skeleton=True)
        return generate_scribble(rng) if rng.random() < 0.75 else generate_stroke_glyph("?", rng)


def _convert_mnist_to_glyph(image: np.ndarray, as_skeleton: bool) -> Glyph:
    """Convert an MNIST digit and remove 60% of its slant, because each line applies one slant to all its digits."""
    size = (UPSAMPLED_MNIST_SIZE, UPSAMPLED_MNIST_SIZE)
    upsampled = np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))
    rows = np.flatnonzero(upsampled.max(1) > upsampled.max() / 2)
    inset = 2 if as_skeleton else 0  # half the stroke width
    glyph = _convert_image_to_glyph(upsampled, rows[0] + inset, rows[-1] - inset, as_skeleton)
    x, y = (glyph.points - glyph.points.mean(0)).T
    glyph.points[:, 0] -= 0.6 * y * (x @ y) / max(y @ y, 1e-6)
    return glyph


def _convert_image_to_glyph(image: np.ndarray, top: float, baseline: float, as_skeleton: bool) -> Glyph:
    """Convert the foreground pixels of `image` to points, mapping the rows `top` and `baseline` to y = 0 and 1."""
    mask = image > image.max() / 2
    rows, columns = np.nonzero(skeletonize(mask) if as_skeleton else mask)
    pixel_size = 1 / max(baseline - top, 1)
    points = np.column_stack([columns - LEFT_MARGIN, rows - top]).astype(np.float32) * np.float32(pixel_size)
    ones, zeros = np.ones(len(points), np.float32), np.zeros(len(points), np.float32)
    if as_skeleton:
        return Glyph(points, lengths=1.15 * pixel_size * ones, areas=zeros)  # 1.15 accounts for diagonal steps
    return Glyph(points, lengths=zeros, areas=pixel_size**2 * ones)
