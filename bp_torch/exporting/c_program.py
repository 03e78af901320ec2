"""Generate one C99 file from a predictor, by translating `Predictor.forward` statement by statement."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bp_torch.engines.retarget import retarget
from bp_torch.errors import require
from bp_torch.exporting import c_arithmetic
from bp_torch.exporting.c_arithmetic import Expression, format_c_literal
from bp_torch.exporting.c_functions import HELPER_FUNCTIONS
from bp_torch.exporting.c_syntax import format_array, format_function, format_loop, format_string_literal
from bp_torch.exporting.names import get_feature_names, get_output_names
from bp_torch.io.schemas import CharacterFormat
from bp_torch.nn.activations import ELEMENTWISE_ACTIVATIONS, Linear, Softmax
from bp_torch.nn.encoding import Encoding
from bp_torch.nn.ensemble import MIN_PROBABILITY, Ensemble
from bp_torch.nn.lateral import Lateral
from bp_torch.nn.mlp import MLP
from bp_torch.nn.predictor import CODE_SHARPNESS, Predictor

# Identifies the exports of every release, so it must not change.
SIGNATURE_LINE = "/* A trained model, written by bp-torch export."
HEADER_TEMPLATE = """\
{signature_line}
 *
 * bp_predict reads BP_FEATURES floats: {feature_description}.
 * It writes BP_OUTPUTS floats: {output_description}.
 *
 * It allocates no memory and keeps no state. Link with -lm. Do not compile with -ffast-math, which disables NAN checks.
 * The weights are defined first, and bp_predict last.
 */

#include <math.h>

#define BP_FEATURES {feature_count}
#define BP_OUTPUTS {output_count}

void bp_predict(const float *features, float *outputs);"""
LITERALS_PER_LINE = 8
MAX_FLOAT_SPACING = 0.01  # between adjacent float32 values near a column's mean, as a fraction of the column's scale


def generate_c_program(predictor: Predictor) -> str:
    return CProgramGenerator(predictor).generate_source()


def is_c_export(content: bytes) -> bool:
    """Return whether `content` was written by `generate_c_program`."""
    return content.startswith(SIGNATURE_LINE.encode())


class CProgramGenerator:
    """Each `_emit_*` method returns C code, and adds the arrays and functions that this code uses to the file."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.array_definitions: list[str] = []
        self.network_definitions: list[str] = []
        self.used_helper_names: set[str] = set()

    def generate_source(self) -> str:
        predictor = self.predictor
        feature_names, output_names = get_feature_names(predictor), get_output_names(predictor)
        _validate_float32_precision(predictor.input_mean, predictor.input_scale, feature_names)
        _validate_float32_precision(predictor.target_mean, predictor.target_scale, output_names)
        statements = [*self._emit_input_scaling(), "", *self._emit_forward(), "", *self._emit_output_decoding()]

        sections = [_format_header(predictor)]
        if feature_names:
            sections.append(_format_name_array("bp_feature_names", feature_names))
        if output_names:
            sections.append(_format_name_array("bp_output_names", output_names))
        sections += [code for name, code in HELPER_FUNCTIONS.items() if name in self.used_helper_names]
        sections += self.array_definitions
        sections += self.network_definitions
        sections.append(format_function("void bp_predict(const float *features, float *outputs)", statements))
        return "\n\n".join(sections) + "\n"

    def _emit_input_scaling(self) -> list[str]:
        """Return the statements that compute `x` from `features`."""
        predictor = self.predictor
        self._define_array("input_mean", predictor.input_mean)
        self._define_array("input_scale", predictor.input_scale)
        statements = [
            f"float x[BP_FEATURES], o[{predictor.net.sizes[-1]}];",
            format_loop("BP_FEATURES", "x[j] = (float)((features[j] - input_mean[j]) / input_scale[j]);"),
        ]
        if not isinstance(predictor.net, Ensemble):  # an ensemble's encodings handle NaN
            statements.append(format_loop("BP_FEATURES", "x[j] = isnan(x[j]) ? 0.0f : x[j];"))
        if predictor.input_limit is not None:
            limit = format_c_literal(predictor.input_limit)
            statements.append(format_loop("BP_FEATURES", f"x[j] = x[j] > {limit} ? {limit} : x[j];"))
            statements.append(format_loop("BP_FEATURES", f"x[j] = x[j] < -{limit} ? -{limit} : x[j];"))
        if predictor.per_sample:
            statements.append(self._emit_call("normalize_sample", "BP_FEATURES", "x") + ";")
        return statements

    def _emit_forward(self) -> list[str]:
        """Return the statements that compute `o` from `x`."""
        network = self.predictor.net
        if isinstance(network, Ensemble):
            return self._emit_ensemble_forward(network)
        self._define_network("net", network)
        return ["net(x, o);"]

    def _emit_ensemble_forward(self, ensemble: Ensemble) -> list[str]:
        max_width = max(member.encoding.width for member in ensemble.committees)
        statements = [
            f"float inputs[{max_width}], net_outputs[BP_OUTPUTS];",
            format_loop("BP_OUTPUTS", "o[j] = 0.0f;"),
        ]
        for member_number, (member, blend_weight) in enumerate(
            zip(ensemble.committees, ensemble.shares, strict=True), 1
        ):
            encoding_name = f"encoding_{member_number}"
            self._define_encoding(encoding_name, member.encoding)
            encode_call = self._emit_call("encode_features", member.encoding.width, encoding_name, "x", "inputs")
            statements += ["", f"{encode_call};"]
            network_weight = format_c_literal(blend_weight / len(member.nets))
            for fold_number, network in enumerate(member.nets, 1):
                network_name = f"net_{member_number}_{fold_number}"
                self._define_network(network_name, network)
                statements.append(f"{network_name}(inputs, net_outputs);")
                statements.append(format_loop("BP_OUTPUTS", f"o[j] += {network_weight} * net_outputs[j];"))
        if ensemble.temperature is not None:
            logit = f"logf(fmaxf(o[j], {format_c_literal(MIN_PROBABILITY)})) / {format_c_literal(ensemble.temperature)}"
            statements += ["", "/* Calibrate the probabilities. */", format_loop("BP_OUTPUTS", f"o[j] = {logit};")]
            statements.append(self._emit_call("softmax", "BP_OUTPUTS", "o") + ";")
        return statements

    def _emit_output_decoding(self) -> list[str]:
        """Return the statements that compute `outputs` from `o`."""
        predictor = self.predictor
        if predictor.codes is not None:
            bit_count = predictor.codes.shape[1]
            self._define_array("codes", predictor.codes.float())
            similarity = self._emit_call("compute_code_similarity", bit_count, f"codes + {bit_count} * j", "o")
            statements = [
                format_loop("BP_OUTPUTS", f"outputs[j] = {format_c_literal(CODE_SHARPNESS)} * {similarity};"),
                self._emit_call("softmax", "BP_OUTPUTS", "outputs") + ";",
            ]
        elif predictor.classes is None:
            self._define_array("target_mean", predictor.target_mean)
            self._define_array("target_scale", predictor.target_scale)
            statements = [format_loop("BP_OUTPUTS", "outputs[j] = (float)(o[j] * target_scale[j] + target_mean[j]);")]
            for index, is_nonnegative in enumerate(predictor.nonnegative_targets or ()):
                if is_nonnegative:
                    statements.append(f"outputs[{index}] = outputs[{index}] < 0.0f ? 0.0f : outputs[{index}];")
        else:
            statements = [format_loop("BP_OUTPUTS", "outputs[j] = o[j];")]
        if predictor.stage is not None:
            statements += self._emit_activation(predictor.stage, "outputs", _get_output_count(predictor))
        return statements

    def _emit_activation(self, activation: Any, array_name: str, length: int) -> list[str]:
        """Return the statements that replace each v in the array by φ(v)."""
        if type(activation) is Linear:
            return []
        if type(activation) is Softmax:
            return [self._emit_call("softmax", length, array_name) + ";"]
        if type(activation) is Lateral:
            group_size = length // activation.groups
            group_pointer = array_name if activation.groups == 1 else f"{array_name} + {group_size} * j"
            statement = self._emit_call("apply_lateral_inhibition", group_size, activation.winners, group_pointer) + ";"
            return [statement if activation.groups == 1 else format_loop(activation.groups, statement)]
        require(
            type(activation) in ELEMENTWISE_ACTIVATIONS,
            f"cannot export the activation {type(activation).__name__} to C: expected a built-in activation; "
            "export to .onnx instead",
        )
        element = f"{array_name}[j]"
        formula = retarget(activation.function, c_arithmetic)(Expression(element), activation.parameter)
        return [format_loop(length, f"{element} = {formula.code}; /* {activation.name} */")]

    def _emit_call(self, helper_name: str, *arguments: object) -> str:
        self.used_helper_names.add(helper_name)
        return f"{helper_name}({', '.join(map(str, arguments))})"

    def _define_network(self, name: str, network: MLP) -> None:
        """Add the function `name(x, o)`, which computes the network's forward pass."""
        statements = []
        input_name = "x"
        for layer_number, layer in enumerate(network.layers, 1):
            neuron_count, input_count = layer.weight.shape
            if layer_number == len(network.layers):
                output_name = "o"
            else:
                output_name = f"y{layer_number}"
                statements.append(f"float {output_name}[{neuron_count}];")
            W = self._define_array(f"{name}_W{layer_number}", layer.weight.float())
            b = "0" if layer.bias is None else self._define_array(f"{name}_b{layer_number}", layer.bias.float())
            call = self._emit_call("compute_net_input", input_count, neuron_count, W, b, input_name, output_name)
            statements += [f"{call};", *self._emit_activation(layer.activation, output_name, neuron_count)]
            input_name = output_name
        self.network_definitions.append(format_function(f"static void {name}(const float *x, float *o)", statements))

    def _define_array(self, name: str, tensor: Tensor) -> str:
        """Add a constant array with the flattened values of `tensor`, and return `name`."""
        values = tensor.detach().cpu().numpy().ravel()
        require(np.isfinite(values).all(), f"cannot export: {name} contains NaN or infinity; train the model again")
        c_type = "double" if tensor.dtype == torch.float64 else "float"
        literals = [format_c_literal(value, values.dtype.type) for value in values]
        rows = []
        for start in range(0, len(literals), LITERALS_PER_LINE):
            rows.append(", ".join(literals[start : start + LITERALS_PER_LINE]))
        length = " * ".join(map(str, tensor.shape))
        self.array_definitions.append(format_array(f"static const {c_type} {name}", length, rows))
        return name

    def _define_encoding(self, name: str, encoding: Encoding) -> None:
        """Add a constant array of `struct ramp`."""
        fields = torch.stack([encoding.low, encoding.high, encoding.center, encoding.gain, encoding.missing_value], 1)
        rows = []
        for feature_index, values in zip(encoding.feature_index.tolist(), fields.tolist(), strict=True):
            rows.append(f"{{{feature_index}, {', '.join(map(format_c_literal, values))}}}")
        self.array_definitions.append(format_array(f"static const struct ramp {name}", len(rows), rows))


def _get_output_count(predictor: Predictor) -> int:
    return len(predictor.classes) if predictor.classes else predictor.net.sizes[-1]


def _validate_float32_precision(means: Tensor, scales: Tensor, column_names: list[str]) -> None:
    """Raise `InputError` if float32 cannot resolve the variation of a named column."""
    limits = np.finfo(np.float32)
    for mean, scale, name in zip(means.tolist(), scales.tolist(), column_names, strict=False):
        has_resolution = abs(mean) * float(limits.eps) <= MAX_FLOAT_SPACING * scale
        is_in_range = float(limits.tiny) < scale < float(limits.max)
        require(
            has_resolution and is_in_range,
            f"a C float cannot represent column `{name}`, which has mean {mean:.6g} and scale {scale:.3g}; "
            "subtract an offset from the column or rescale it and train again, or export to .onnx",
        )


def _format_header(predictor: Predictor) -> str:
    """Return the header comment and declarations. They contain no user-supplied text, which could close the comment."""
    schema = predictor.metadata.schema
    if isinstance(schema, CharacterFormat):
        size, max_intensity = schema.size, schema.peak
        feature_description = f"a {size} x {size} image in row-major order, from 0 (background) to {max_intensity:g}"
    elif get_feature_names(predictor):
        feature_description = "those of bp_feature_names, unscaled, with NAN for a missing value"
    else:
        feature_description = "the inputs, unscaled"
    if predictor.classes:
        output_description = "a score for each class of bp_output_names"
    else:
        output_description = "values in the targets' units"
    return HEADER_TEMPLATE.format(
        signature_line=SIGNATURE_LINE,
        feature_description=feature_description,
        output_description=output_description,
        feature_count=predictor.net.sizes[0],
        output_count=_get_output_count(predictor),
    )


def _format_name_array(array_name: str, names: list[str]) -> str:
    return format_array(f"const char *const {array_name}", len(names), [format_string_literal(name) for name in names])
