"""The `jacobian` engine: Levenberg-Marquardt for one network, on any device. An epoch is one accepted step."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bp_torch.devices import get_float64_device
from bp_torch.engines.base import Algorithm, EngineResult, Plan, Samples, State, move_state
from bp_torch.engines.least_squares.problem import LeastSquaresProblem
from bp_torch.engines.least_squares.standardization import Standardization
from bp_torch.engines.stack import StackEngine, get_unsupported_reason
from bp_torch.nn.init import apply_nguyen_widrow
from bp_torch.nn.losses import SquaredError
from bp_torch.optim.levenberg_marquardt import AcceptedStep, LevenbergMarquardt

MAX_WEIGHTS = 5000  # for P weights, JᵀJ has P² elements, and solving the normal equations takes about P³ operations


class JacobianEngine(StackEngine):
    """Trains one plain MLP on the squared error by Levenberg-Marquardt.

    Its state holds the fields of the rule's state as scalars, and two versions of the weights. The rule updates
    "standard_weights", which apply to the standardized samples; "weights" is the same network for the original ones.
    The steps need float64, so they run on the CPU if the device has none.
    """

    name = "jacobian"
    supports_multiple_networks = False
    rule: LevenbergMarquardt
    _problem: LeastSquaresProblem | None = None
    _problem_samples: Samples | None = None

    @classmethod
    def get_unsupported_reason(cls, net: Any, algorithm: Algorithm) -> str | None:
        rule = algorithm.rule
        if not isinstance(rule, LevenbergMarquardt):
            return f"the optimizer is {getattr(rule, 'name', type(rule).__name__)}, expected lm"
        if reason := get_unsupported_reason(net):
            return reason
        if not isinstance(algorithm.loss, SquaredError):
            return f"its loss is {type(algorithm.loss).__name__}, expected the squared error"
        if net.dropout:
            return f"it has dropout={net.dropout}, expected 0"
        weight_count = sum(parameter.numel() for parameter in net.parameters())
        if weight_count > MAX_WEIGHTS:
            return f"it has {weight_count:,} weights, over the limit of {MAX_WEIGHTS:,}"
        return None

    def create_state_from_weights(self, weights: Tensor) -> State:
        return _build_state(weights, weights, self.rule.State(), step_count=0)

    def create_nguyen_widrow_state(self, net: Any, samples: Samples) -> State:
        """Return an initial state for an untrained `net`, scaled to `samples`.

        The hidden layers get Nguyen-Widrow weights for the range of the inputs, and the outputs get the targets' scale.
        """
        device = samples.inputs.device
        samples = samples.to(get_float64_device(device))
        standardization = Standardization.from_samples(samples, self)
        net = copy.deepcopy(net).to(samples.inputs.device)
        input_bounds = torch.stack(samples.drop_zero_weights().inputs.aminmax(dim=0))
        apply_nguyen_widrow(net.layers, standardization.transform_inputs(input_bounds).to(input_bounds.dtype))
        weights = standardization.fold_into_weights(self.read_weights(net)["weights"], self)
        return self.create_state_from_weights(weights.to(device))

    def run(self, state: State, samples: Samples, plan: Plan) -> EngineResult:
        device = samples.inputs.device
        step_count = int(state["step"])
        rule_state = self.rule.State(*(float(state[name]) for name in self.rule.State._fields))
        weight_decay = float(plan.weight_decay[0])
        if not self.rule.bayesian:  # the rule penalizes the summed error, so a λ for the mean error is multiplied by N
            decay = weight_decay if self.algorithm.sum_gradients else weight_decay * len(samples)
            rule_state = rule_state._replace(decay=decay)

        errors = plan.allocate_errors()
        has_stalled = False
        curves: dict[str, list[float]] = {}
        with torch.inference_mode():
            problem = self._get_problem(samples, weight_decay)
            weights = self._get_standard_weights(
                move_state(get_float64_device(device), state), problem.standardization
            )[0]
            for epoch in range(plan.epochs[0]):
                step = self.rule.step(problem, weights, rule_state)
                if step is None:
                    has_stalled = True
                    break
                weights, rule_state = step.weights, step.state
                step_count += 1
                errors[0, epoch] = self._compute_epoch_error(problem, step)
                for name, value in self.rule.get_curve_values(rule_state).items():
                    curves.setdefault(name, []).append(value)
                if errors[0, epoch] < plan.goal[0]:
                    break

        if step_count > state["step"]:
            standard_weights = weights.clone()[None]
            folded_weights = problem.standardization.fold_into_weights(standard_weights, self)
            state = _build_state(folded_weights.to(device), standard_weights.to(device), rule_state, step_count)
        return EngineResult(state, errors, np.array([has_stalled]), curves)

    def _get_problem(self, samples: Samples, weight_decay: float) -> LeastSquaresProblem:
        """Return the problem for `samples`, which is cached between calls with the same object."""
        if self._problem is None or self._problem_samples is not samples:
            self._problem_samples, samples = samples, samples.to(get_float64_device(samples.inputs.device))
            if weight_decay:  # an explicit λ penalizes the network's own weights, not the standardized ones
                standardization = Standardization.create_identity(samples)
            else:
                standardization = Standardization.from_samples(samples, self)
            self._problem = LeastSquaresProblem(self, samples, standardization)
        return self._problem

    def _get_standard_weights(self, state: State, standardization: Standardization) -> Tensor:
        """Return the weights for the standardized samples.

        Converting "weights" introduces rounding error, so "standard_weights" is used if the two are consistent.
        In an initial state, for example, they are not.
        """
        if (standardization.fold_into_weights(state["standard_weights"], self) == state["weights"]).all():
            return state["standard_weights"]
        return standardization.compute_inverse().fold_into_weights(state["weights"], self)

    def _compute_epoch_error(self, problem: LeastSquaresProblem, step: AcceptedStep) -> float:
        """Return the error of the weights after `step`, in the original units of the targets."""
        reduction = self.algorithm.error_reduction
        if reduction.is_max or reduction.is_squared:
            error = reduction.reduce(problem.compute_sample_errors(step.weights)).item()
        else:
            error = step.error / len(problem.samples) if reduction.is_mean else step.error
        return error * problem.standardization.target_scale**2


def _build_state(
    weights: Tensor, standard_weights: Tensor, rule_state: LevenbergMarquardt.State, step_count: int
) -> State:
    state = {"weights": weights, "standard_weights": standard_weights, "step": torch.tensor(step_count)}
    for name, value in rule_state._asdict().items():
        state[name] = torch.tensor(value, dtype=torch.float64)
    return state
