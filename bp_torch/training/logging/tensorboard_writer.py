"""A synchronous writer of TensorBoard event files.

It replaces `SummaryWriter` for two reasons. That class writes from a background thread, where a full disk raises
an exception that the caller cannot handle. It also writes hyperparameters to a second event file, after which a
running server no longer reads the first.
"""

import io
import socket
import textwrap
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import nn
from torch.utils.tensorboard import summary

RGBA_COLORSPACE = 4  # TensorBoard's code for RGBA
HISTOGRAM_SAMPLE_COUNT = 50_000  # a larger tensor is subsampled
HISTOGRAM_BIN_COUNT = 40
MAX_HISTOGRAM_VALUE = 1e15  # TensorBoard cannot bin larger values


class TensorBoardWriter:
    """Writes one TensorBoard run, named after its directory. Its events supersede the earlier events there."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        # The server reads event files in filename order, so the name starts with the timestamp.
        filename = f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}"
        self.record_writer = RecordWriter((directory / filename).open("xb"))
        self._write_event(file_version="brain.Event:2")
        self._write_event(session_log=SessionLog(status=SessionLog.START), step=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.record_writer.close()

    def _write_event(self, **fields: Any) -> None:
        self.record_writer.write(Event(wall_time=time.time(), **fields).SerializeToString())

    def flush(self) -> None:
        self.record_writer.flush()

    def add_scalar(self, tag: str, value: float, epoch: int) -> None:
        self._write_event(summary=summary.scalar(tag, value), step=epoch)

    def add_multiline_chart(self, title: str, tag_pattern: str) -> None:
        """Add a chart under Custom Scalars with all scalars whose tags match `tag_pattern`."""
        self._write_event(summary=summary.custom_scalars({title: {title: ["Multiline", [tag_pattern]]}}))

    def add_weight_histograms(self, net: nn.Module, epoch: int) -> None:
        for name, parameter in net.named_parameters():
            stride = parameter.numel() // HISTOGRAM_SAMPLE_COUNT
            if stride % 2 == 0:  # an odd stride rarely divides the row length, so it samples every column
                stride += 1
            values = parameter.detach().flatten()[::stride].cpu().double().numpy()
            values = np.nan_to_num(values).clip(-MAX_HISTOGRAM_VALUE, MAX_HISTOGRAM_VALUE)
            margin = 1e-6 * (1 + np.abs(values).max())
            bin_edges = np.linspace(values.min() - margin, values.max() + margin, HISTOGRAM_BIN_COUNT + 1)
            self._write_event(summary=summary.histogram(f"weights/{name}", values, bin_edges), step=epoch)

    def add_text(self, tag: str, lines: Iterable[str], epoch: int) -> None:
        """Add `lines` verbatim, as an indented Markdown code block, which no content can terminate."""
        text = "\n".join("\n".join(lines).splitlines())  # normalizes every kind of line break
        text = text.encode(errors="backslashreplace").decode()
        self._write_event(summary=summary.text(tag, textwrap.indent(text, "    ")), step=epoch)

    def add_png(self, name: str, png_bytes: bytes, epoch: int) -> None:
        width, height = Image.open(io.BytesIO(png_bytes)).size
        image = Summary.Image(height=height, width=width, colorspace=RGBA_COLORSPACE, encoded_image_string=png_bytes)
        self._write_event(summary=Summary(value=[Summary.Value(tag=f"pictures/{name}", image=image)]), step=epoch)

    def add_hyperparameters(self, settings: Mapping[str, Any], metrics: Mapping[str, Any], epoch: int) -> None:
        """Add this run's row to the HParams table. Non-numeric `metrics` are omitted."""
        columns = {name: value if isinstance(value, int | float) else str(value) for name, value in settings.items()}
        scalars = {f"result/{name}": value for name, value in metrics.items() if isinstance(value, int | float)}
        for record in summary.hparams(columns, scalars):
            self._write_event(summary=record)
        for tag, value in scalars.items():
            self.add_scalar(tag, value, epoch)
