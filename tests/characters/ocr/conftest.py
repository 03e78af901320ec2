import pytest
from PIL import Image, ImageDraw, ImageFont


@pytest.fixture(scope="session")
def render_line():
    """A function that renders a text in Pillow's default font, which is not among the training fonts."""

    def render_text(text, font_size=24, margin=6, foreground="black", background="white"):
        font = ImageFont.load_default(font_size)
        left, top, right, bottom = font.getbbox(text)
        image = Image.new("RGB", (right - left + 2 * margin, bottom - top + 2 * margin), background)
        ImageDraw.Draw(image).text((margin - left, margin - top), text, foreground, font)
        return image

    return render_text
