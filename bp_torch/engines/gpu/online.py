"""The `triton` engine: launches the kernel for online training, with a program for each network."""

from typing import Any

import numpy as np

from bp_torch.devices import copy_to_device
from bp_torch.engines.base import Algorithm, EngineResult, Plan, Samples, State
from bp_torch.engines.gpu.launching import (
    count_warps,
    get_padded_size,
    get_triton_unsupported_reason,
    select_device,
)
from bp_torch.engines.stack import StackEngine
from bp_torch.optim.rules import MomentumRule

WEIGHT_BYTES_PER_WARP = 5120  # fit in its registers, together with their velocities and the temporaries
MAX_WARPS = 8


def _count_required_warps(net: Any) -> int:
    input_count, hidden_count, output_count = map(get_padded_size, net.sizes)
    weight_bytes = hidden_count * (input_count + output_count) * net.layers[0].weight.element_size()
    return count_warps(weight_bytes, WEIGHT_BYTES_PER_WARP)


class TritonEngine(StackEngine):
    name = "triton"

    def __init__(self, net: Any, algorithm: Algorithm) -> None:
        super().__init__(net, algorithm)
        # With a multiplication fused into a sum, a program's threads can round that sum differently. They would then
        # disagree on whether the goal is reached, and half a warp could leave the loop (triton-lang/triton#7264).
        self.launch_options = {"num_warps": _count_required_warps(net), "enable_fp_fusion": False}

    @classmethod
    def get_unsupported_reason(cls, net: Any, algorithm: Algorithm) -> str | None:
        if reason := super().get_unsupported_reason(net, algorithm) or get_triton_unsupported_reason(net):
            return reason
        if not isinstance(algorithm.rule, MomentumRule):
            return f"it needs optimizer=momentum, not {algorithm.rule}"
        if net.dropout:
            return f"it needs dropout=0, not {net.dropout}"
        if algorithm.batch_size > 1 or len(net.sizes) != 3:
            return f"it needs batch_size=1 and one hidden layer, not {algorithm.batch_size} and {len(net.sizes) - 2}"
        if _count_required_warps(net) > MAX_WARPS:
            return f"the weights of sizes={net.sizes} do not fit in registers"
        return None

    def get_constants(self, has_penalty: bool) -> dict[str, Any]:
        """Return the kernel's compile-time arguments."""
        from bp_torch.engines.gpu.formulas import compile_formula, get_output_constants  # not every system has Triton

        input_count, hidden_count, output_count = self.sizes
        (hidden, output), reduction = self.activations, self.algorithm.error_reduction
        return {
            "N": input_count,
            "K": output_count,
            "PADDED_N": get_padded_size(input_count),
            "PADDED_H": get_padded_size(hidden_count),
            "PADDED_K": get_padded_size(output_count),
            "HAS_BIASES": int(self.has_biases),
            "HAS_PENALTY": has_penalty,
            "HIDDEN": compile_formula(hidden.function),
            "HIDDEN_PRIME": compile_formula(hidden.derivative),
            **get_output_constants(output, self.algorithm.loss),
            "IS_MEAN": reduction.is_mean,
            "IS_SQUARED": reduction.is_squared,
            "IS_MAX": reduction.is_max,
        }

    def run(self, state: State, samples: Samples, plan: Plan) -> EngineResult:
        from bp_torch.engines.gpu.online_kernel import run_epochs

        weights, velocity = state["weights"].clone(), state["velocity"].clone()
        device, dtype = weights.device, weights.dtype
        errors = copy_to_device(plan.allocate_errors(), device)
        hidden, output = self.activations
        parameters = np.array([hidden.parameter, output.parameter, self.algorithm.loss.parameter])
        with select_device(device):
            run_epochs[(len(weights),)](
                weights=weights,
                velocity=velocity,
                errors=errors,
                parameters=copy_to_device(parameters, device, dtype),
                inputs=samples.inputs,
                labels=samples.labels,
                targets=samples.targets,
                sample_weights=samples.weights,
                orders=copy_to_device(plan.orders, device),
                order_indices=copy_to_device(plan.order_indices, device),
                epochs=copy_to_device(plan.epochs, device),
                lr=copy_to_device(plan.lr[:, None] * plan.schedule, device, dtype),
                momentum=copy_to_device(plan.momentum, device, dtype),
                l2=copy_to_device(plan.weight_decay, device, dtype),
                l1=copy_to_device(plan.l1, device, dtype),
                goal=copy_to_device(plan.goal, device),
                sample_count=plan.epoch_length,
                epoch_count=len(plan.schedule),
                H=self.sizes[1],
                **self.get_constants(has_penalty=bool(plan.weight_decay.any() or plan.l1.any())),
                **self.launch_options,
            )
        step = state["step"] + plan.epoch_length * (~errors.isnan()).sum(1, keepdim=True)
        return EngineResult({"weights": weights, "velocity": velocity, "step": step}, errors)
