"""The text recognizer: a CTC network that transcribes a line without segmenting it (Graves et al. 2006)."""

import copy
import json
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from bp_torch.characters.ocr.decoding import ALPHABET, BLANK_INDEX, decode_greedy, encode_text
from bp_torch.characters.ocr.line_image import FRAME_WIDTH, LINE_HEIGHT
from bp_torch.characters.ocr.pretrained import load_pretrained_network
from bp_torch.characters.ocr.transform import DEFAULT_WIDTH, LineTransform
from bp_torch.errors import InputError, require
from bp_torch.io.export_spec import ExportSpec
from bp_torch.nn.convolution import Convolution, ResidualBlock
from bp_torch.nn.init import create_generator

CONTEXT_KERNEL_SIZE = 5  # frames
NEW_CHARACTER_BIAS_OFFSET = 0.1  # keeps an untrained output below "?"; a larger offset delays learning


class TextRecognizer(nn.Module):
    """Transcribes images of single text lines. `load_pretrained("text-recognizer")` returns the pretrained one.

    Args:
        width: The channel count of the first layer. The other layers use multiples of it.
        seed: The seed of the initial weights.
        alphabet: One character for each output: those of the pretrained model, followed by any others.
        line_width: The initial value of `transform.width`.

    Attributes:
        alphabet: One character for each output. The first, `_`, is the CTC blank; `?` is any other symbol.
        blank_index: The index of the CTC blank: 0, which is also the default of `torch.nn.CTCLoss`.
        transform: Converts a Pillow image, a tensor or an array of one line to a `(1, 32, transform.width)` input.
            Further arguments, such as labels, are returned unchanged.
        backbone: The 2-D convolutions, which reduce the height and the width by a factor of 4.
        column_projection: Maps each column of the backbone's output to the features of one frame.
        context: The dilated residual blocks along the line.
        output: The 1×1 convolution from a frame's features to its logits.
    """

    blank_index = BLANK_INDEX

    def __init__(
        self, width: int = 16, seed: int | None = 0, alphabet: str = ALPHABET, line_width: int | None = DEFAULT_WIDTH
    ) -> None:
        super().__init__()
        require(alphabet.startswith(ALPHABET), f"alphabet is {alphabet!r}, expected it to start with {ALPHABET!r}")
        generator = create_generator(seed)
        self.width = width
        self.alphabet = alphabet
        self.transform = LineTransform(line_width)
        self.backbone = nn.Sequential(
            Convolution(1, width, 5, "relu", generator),
            Convolution(width, 2 * width, 3, "relu", generator, stride=2),
            Convolution(2 * width, 2 * width, 3, "relu", generator),
            Convolution(2 * width, 4 * width, 3, "relu", generator, stride=2),
            ResidualBlock(4 * width, generator),
        )
        self.column_projection = Convolution(4 * width * LINE_HEIGHT // FRAME_WIDTH, 8 * width, 1, "linear", generator)
        self.context = nn.Sequential(*(_ContextBlock(8 * width, dilation, generator) for dilation in (1, 1, 2, 4)))
        self.output = Convolution(8 * width, len(alphabet), 1, "linear", generator, init="zeros")

    def config(self) -> dict[str, Any]:
        """Return the constructor arguments, which `save` stores in the model file."""
        return {"width": self.width, "alphabet": self.alphabet, "line_width": self.transform.width}

    def forward(self, images: Tensor) -> Tensor:
        """Compute the logits of each frame, which is 4 pixel columns.

        Args:
            images: A stack of outputs of `transform`, of shape `(N, 1, 32, W)`.

        Returns:
            Logits of shape `(N, ⌈W / 4⌉, len(alphabet))`.

        Raises:
            InputError: If `images` has another shape.
        """
        if not images.is_floating_point():
            raise InputError(
                f"images has dtype {images.dtype}, expected floats; convert each with the model's transform"
            )
        if images.ndim != 4 or images.shape[1] != 1 or images.shape[2] != LINE_HEIGHT:
            raise InputError(
                f"images has shape {tuple(images.shape)}, expected (N, 1, {LINE_HEIGHT}, W); "
                "apply model.transform to each image, and stack the results"
            )
        features = self.backbone(images.contiguous(memory_format=torch.channels_last))  # (N, channels, rows, frames)
        frames = self.column_projection(features.flatten(1, 2).unsqueeze(2))  # (N, channels, 1, frames)
        return self.output(self.context(frames).relu()).squeeze(2).transpose(1, 2)

    def decode(self, logits: Tensor) -> list[str]:
        """Convert outputs to texts by greedy CTC decoding.

        Args:
            logits: The output of `forward`, or its softmax or log-softmax.

        Returns:
            One text for each image, without leading, trailing or repeated spaces.

        Raises:
            InputError: If `logits` does not have the shape `(N, frames, len(alphabet))`.
        """
        require(
            logits.ndim == 3 and logits.shape[2] == len(self.alphabet),
            f"logits has shape {tuple(logits.shape)}, expected (N, frames, {len(self.alphabet)})",
        )
        return [" ".join(decode_greedy(line, self.alphabet).split()) for line in logits.detach().cpu()]

    def encode(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Convert texts to the `targets` and `target_lengths` of `torch.nn.CTCLoss`.

        Args:
            texts: One text for each image.

        Returns:
            The concatenated `alphabet` indices of all texts, and the length of each text, both on the CPU.

        Raises:
            InputError: If `texts` is a single string, or a character is not in `alphabet`.
        """
        require(not isinstance(texts, str), f"texts is the string {texts!r}, expected a list with one text per image")
        targets = torch.tensor(encode_text("".join(texts), self.alphabet), dtype=torch.long)
        return targets, torch.tensor([len(text) for text in texts], dtype=torch.long)

    @torch.no_grad()
    def extend_alphabet(self, characters: str) -> Self:
        """Create a copy that has an untrained output for each new character, for fine-tuning.

        Args:
            characters: Any text. Its characters that `alphabet` lacks are appended, in sorted order.

        Returns:
            The copy. Until it is trained, it outputs the same texts as this model.
        """
        new_characters = "".join(sorted(set(characters) - set(self.alphabet[BLANK_INDEX + 1 :])))
        extended = copy.deepcopy(self)
        extended.alphabet += new_characters
        # Each new output starts as a copy of "?", which already responds to letters, with a lower bias.
        source_indices = [ALPHABET.index("?")] * len(new_characters)
        weight, bias = self.output.weight, self.output.bias
        extended.output.weight = nn.Parameter(torch.cat([weight, weight[source_indices]]))
        extended.output.bias = nn.Parameter(torch.cat([bias, bias[source_indices] - NEW_CHARACTER_BIAS_OFFSET]))
        return extended

    def get_export_spec(self) -> ExportSpec:
        """Describe the ONNX graph that `export` writes.

        Returns:
            A graph from `images` to `logits` for any batch size and width, with the metadata `alphabet`, as a JSON
            list, and `blank_index`.
        """
        example_images = self.output.weight.new_zeros(2, 1, LINE_HEIGHT, 32 * FRAME_WIDTH)
        metadata = {"alphabet": json.dumps(list(self.alphabet)), "blank_index": str(BLANK_INDEX)}
        return ExportSpec(example_images, {0: "batch", 3: "width"}, "images", "logits", metadata)


class _ContextBlock(nn.Module):
    """A residual block with a dilated 1-D convolution over the frames."""

    def __init__(self, channel_count: int, dilation: int, generator: torch.Generator | None) -> None:
        super().__init__()
        self.dilation = dilation
        self.hidden = Convolution(CONTEXT_KERNEL_SIZE * channel_count, channel_count, 1, "relu", generator)
        self.output = Convolution(channel_count, channel_count, 1, "linear", generator, init="zeros")

    def forward(self, frames: Tensor) -> Tensor:
        padding = CONTEXT_KERNEL_SIZE // 2 * self.dilation
        padded = nn.functional.pad(frames, (padding, padding))
        windows = [padded.narrow(-1, i * self.dilation, frames.shape[-1]) for i in range(CONTEXT_KERNEL_SIZE)]
        return frames + self.output(self.hidden(torch.cat(windows, dim=1)))


def load_text_recognizer() -> TextRecognizer:
    """Return a new copy of the pretrained recognizer."""
    return load_pretrained_network("recognizer")
