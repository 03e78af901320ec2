"""The description of a module's ONNX graph. A module is exportable if its method `get_export_spec` returns one."""

from typing import NamedTuple

from torch import Tensor


class ExportSpec(NamedTuple):
    """The input and the output of an exported graph, and the data that a consumer needs to interpret them."""

    example_input: Tensor
    dynamic_axes: dict[int, str]  # the name of each axis of the input whose size is free
    input_name: str
    output_name: str
    metadata: dict[str, str]
