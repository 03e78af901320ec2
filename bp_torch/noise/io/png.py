"""PNG features that Pillow lacks: reading 16-bit color, and replacing the pixel data while keeping all other chunks."""

import struct
import zlib
from pathlib import Path
from typing import BinaryIO, NamedTuple

import imagecodecs
import numpy as np

SIGNATURE = b"\x89PNG\r\n\x1a\n"
CHUNK_HEADER = struct.Struct(">I4s")  # the data's length, and the chunk's type
CHUNK_CRC = struct.Struct(">I")

# File offsets of two fields of IHDR, the header chunk, which is always the first chunk.
BIT_DEPTH_OFFSET = 24
COLOR_TYPE_OFFSET = 25
NOT_INTERLACED = b"\0"  # the interlace method, which is the last byte of IHDR

COLOR_TYPE = imagecodecs.PNG.COLOR_TYPE
CHANNEL_COUNTS = {COLOR_TYPE.GRAY: 1, COLOR_TYPE.GRAY_ALPHA: 2, COLOR_TYPE.RGB: 3, COLOR_TYPE.RGB_ALPHA: 4}


class Chunk(NamedTuple):
    """A PNG chunk, without its length and CRC."""

    type: bytes
    data: bytes


def read_bit_depth(path: Path) -> int:
    """Return the number of bits per sample: 1, 2, 4, 8 or 16."""
    with path.open("rb") as file:
        file.seek(BIT_DEPTH_OFFSET)
        return file.read(1)[0]


def read_16_bit_samples(path: Path) -> np.ndarray:
    """Return the stored (H, W, C) samples, without the alpha channel that the decoder derives from a color key."""
    png_bytes = path.read_bytes()
    samples = np.atleast_3d(imagecodecs.png_decode(png_bytes))
    channel_count = CHANNEL_COUNTS[COLOR_TYPE(png_bytes[COLOR_TYPE_OFFSET])]
    return samples[..., :channel_count]


def write_png(original: bytes, samples: np.ndarray, file: BinaryIO) -> None:
    """Write the chunks of `original`, with its pixel data replaced by the (H, W, C) `samples`."""
    chunks = _parse_chunks(original)
    chunks[0] = Chunk(b"IHDR", chunks[0].data[:-1] + NOT_INTERLACED)
    data_index = [chunk.type for chunk in chunks].index(b"IDAT")
    chunks = [chunk for chunk in chunks if chunk.type != b"IDAT"]
    chunks.insert(data_index, _encode_data_chunk(samples, original[BIT_DEPTH_OFFSET]))

    file.write(SIGNATURE)
    for chunk in chunks:
        file.write(CHUNK_HEADER.pack(len(chunk.data), chunk.type))
        file.write(chunk.data)
        file.write(CHUNK_CRC.pack(zlib.crc32(chunk.type + chunk.data)))


def _parse_chunks(png_bytes: bytes) -> list[Chunk]:
    chunks = []
    offset = len(SIGNATURE)
    while offset + CHUNK_HEADER.size + CHUNK_CRC.size <= len(png_bytes):
        length, chunk_type = CHUNK_HEADER.unpack_from(png_bytes, offset)
        start = offset + CHUNK_HEADER.size
        chunks.append(Chunk(chunk_type, png_bytes[start : start + length]))
        if chunk_type == b"IEND":
            break
        offset = start + length + CHUNK_CRC.size
    return chunks


def _encode_data_chunk(samples: np.ndarray, bit_depth: int) -> Chunk:
    """Encode `samples` as a temporary PNG, and merge its IDAT chunks into one."""
    if bit_depth < 8:  # samples packed into bytes are filtered and compressed like 8-bit grayscale
        bits = np.unpackbits(samples, axis=2)[..., -bit_depth:]  # (H, W, bit_depth)
        samples = np.packbits(bits.reshape(len(bits), -1), axis=1)
    # The encoder checks every stride, and `ascontiguousarray` does not normalize the stride of a length-1 axis.
    contiguous = samples.ravel().reshape(samples.shape)
    encoded = bytes(imagecodecs.png_encode(contiguous))
    payloads = [chunk.data for chunk in _parse_chunks(encoded) if chunk.type == b"IDAT"]
    return Chunk(b"IDAT", b"".join(payloads))
