"""Convert a module to an ONNX model."""

import json
import warnings

import torch
from torch import nn

from bp_torch.exporting.names import get_feature_names, get_output_names
from bp_torch.io.export_spec import ExportSpec
from bp_torch.nn.inspection import temporary_mode
from bp_torch.nn.predictor import Predictor

# For a predictor, each is both the name of a graph tensor and the metadata key that lists its columns' names.
INPUT_NAME = "features"
OUTPUT_NAME = "outputs"
MARKER_KEY = "bp_torch"  # a metadata key that identifies an export


def get_predictor_export_spec(predictor: Predictor) -> ExportSpec:
    """Describe a graph from "features" to "outputs", for any number of rows, with their column names as metadata."""
    # `input_mean` is float64 only if float32 cannot resolve a feature, and the graph's input takes its dtype.
    example_rows = predictor.input_mean.expand(2, -1).clone()
    metadata = {
        INPUT_NAME: json.dumps(get_feature_names(predictor)),
        OUTPUT_NAME: json.dumps(get_output_names(predictor)),
    }
    return ExportSpec(example_rows, {0: "rows"}, INPUT_NAME, OUTPUT_NAME, metadata)


def serialize_onnx_model(model: nn.Module, spec: ExportSpec) -> bytes:
    with temporary_mode(model, training=False), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            model,
            (spec.example_input,),
            input_names=[spec.input_name],
            output_names=[spec.output_name],
            dynamic_shapes=(spec.dynamic_axes,),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # the exporter stores the paths of local source files here
    program.model.metadata_props.update(spec.metadata | {MARKER_KEY: type(model).__name__})
    return program.model_proto.SerializeToString()


def is_onnx_export(content: bytes) -> bool:
    """Return whether `content` has the marker key, or a predictor's tensor names and metadata keys."""
    # Both packages are optional dependencies, installed with onnxscript.
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        return False
    input_names = [tensor.name for tensor in model.graph.input]
    output_names = [tensor.name for tensor in model.graph.output]
    metadata_keys = {entry.key for entry in model.metadata_props}
    if MARKER_KEY in metadata_keys:
        return True
    return input_names == [INPUT_NAME] and output_names == [OUTPUT_NAME] and {INPUT_NAME, OUTPUT_NAME} <= metadata_keys
