"""The `autograd` engine: the ordinary PyTorch training loop, for any module and any optimizer."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from bp_torch.devices import copy_to_device
from bp_torch.engines.base import Algorithm, Engine, EngineResult, Plan, Samples, State, should_continue
from bp_torch.engines.mixed_precision import MixedPrecision
from bp_torch.engines.module_state import (
    copy_module_tensors,
    copy_optimizer_tensors,
    load_module_tensors,
    load_optimizer_tensors,
)
from bp_torch.nn.dropout import Dropout
from bp_torch.nn.inspection import compute_outputs_and_errors, temporary_mode
from bp_torch.nn.mlp import MLP
from bp_torch.optim.base import UpdateRule
from bp_torch.optim.optimizers import RuleOptimizer

# Called after each step with the batch's index in its epoch, the batch, and the outputs before the step.
BatchCallback = Callable[[int, Samples, Tensor], None]


@contextmanager
def fork_torch_rng(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators for the CPU and for `device`, and restore their states on exit."""
    with ExitStack() as exit_stack:
        exit_stack.enter_context(torch.random.fork_rng(devices=[device] if device.type == "cuda" else []))
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        elif device.type == "mps":
            exit_stack.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
            torch.mps.manual_seed(seed)
        yield


def derive_seed(*entropy: int) -> int:
    """Return a 32-bit seed that is a hash of the integers in `entropy`."""
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])


@contextmanager
def _allow_single_sample_batch(net: nn.Module) -> Iterator[None]:
    """Make each batch normalization that receives one value per channel use its running statistics, not raise."""

    def select_mode(module: nn.Module, args: tuple[Tensor, ...]) -> None:
        module.training = args[0].numel() > args[0].shape[1]

    with ExitStack() as exit_stack:
        for module in net.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.training:
                exit_stack.enter_context(module.register_forward_pre_hook(select_mode))
                exit_stack.callback(module.train)
        yield


class AutogradEngine(Engine):
    """Trains one module with `loss.backward()` and `optimizer.step()`. `module_state.py` describes its state."""

    name = "autograd"
    supports_multiple_networks = False

    def __init__(self, net: nn.Module, algorithm: Algorithm) -> None:
        super().__init__(net, algorithm)
        self.net = net
        self.device = next(net.parameters()).device
        self.optimizer: torch.optim.Optimizer
        if isinstance(algorithm.rule, UpdateRule):  # `_apply_hyperparameters` replaces these zeros for each epoch
            self.optimizer = RuleOptimizer(net.parameters(), algorithm.rule, lr=0, momentum=0, weight_decay=0, l1=0)
        else:
            self.optimizer = algorithm.rule
        self.precision = MixedPrecision(net, self.optimizer)
        self.batch_callbacks: list[BatchCallback] = []
        self.step_count = 0
        self._initial_optimizer_state = copy.deepcopy(self.optimizer.state_dict()["state"])
        self._loaded_optimizer_tensors: State = {}  # the entries of a state that the optimizer currently holds

    @classmethod
    def get_unsupported_reason(cls, net: nn.Module, algorithm: Algorithm) -> str | None:
        if isinstance(algorithm.rule, UpdateRule) and not algorithm.rule.is_elementwise:
            return f"optimizer={algorithm.rule} needs the Jacobian"
        return None

    def run(self, state: State, samples: Samples, plan: Plan) -> EngineResult:
        self.write_weights(state, self.net)
        self._load_optimizer_state(state)
        self.precision.load_state(state)
        self.step_count = int(state["step"])
        errors = plan.allocate_errors()
        for epoch in range(plan.epochs[0]):
            # The module's random numbers, such as dropout masks, depend only on the seed and the step count.
            epoch_seed = derive_seed(plan.seeds[0], self.step_count)
            with (
                self._apply_hyperparameters(plan, epoch),
                fork_torch_rng(epoch_seed, self.device),
                temporary_mode(self.net, training=True),
            ):
                error = self._run_epoch(samples, plan, epoch)
            errors[0, epoch] = error.item()
            if not should_continue(error, float(plan.goal[0])):
                break
        self.optimizer.zero_grad()
        self._loaded_optimizer_tensors = copy_optimizer_tensors(self.optimizer)
        new_state = self.read_weights(self.net) | self._loaded_optimizer_tensors | self.precision.copy_state()
        new_state["step"] = torch.tensor(self.step_count)
        return EngineResult(new_state, errors)

    def _run_epoch(self, samples: Samples, plan: Plan, epoch: int) -> Tensor:
        """Train on each batch of `epoch`, and return the epoch's error."""
        order = copy_to_device(plan.orders[0, epoch], self.device)
        batches = map(samples.select, order.split(self.algorithm.batch_size))
        sample_errors = list(self._train_batches(batches, int(plan.seeds[0])))
        return self.algorithm.error_reduction.reduce(torch.cat(sample_errors))

    def _train_batches(self, batches: Iterable[Samples], seed: int) -> Iterator[Tensor]:
        """Take one step for each batch, and yield each of its samples' weighted errors before that step."""
        dropout_modules = []
        if isinstance(self.net, MLP):  # given the seed and the step, they compute the same masks as the other engines
            dropout_modules = [module for module in self.net.modules() if isinstance(module, Dropout)]
        for batch_index, batch in enumerate(batches):
            with ExitStack() as exit_stack:
                for dropout in dropout_modules:
                    dropout.seed_and_step = seed, self.step_count
                    exit_stack.callback(setattr, dropout, "seed_and_step", None)
                if len(batch) == 1 < self.algorithm.batch_size:  # the remainder at the end of an epoch
                    exit_stack.enter_context(_allow_single_sample_batch(self.net))
                outputs, errors = self._train_batch(batch)
            self.step_count += 1
            for callback in self.batch_callbacks:
                callback(batch_index, batch, outputs)
            yield errors

    def _train_batch(self, batch: Samples) -> tuple[Tensor, Tensor]:
        """Take one optimizer step, and return the outputs and each sample's weighted error before that step."""
        results_by_call = []

        def compute_loss() -> Tensor:
            with self.precision.autocast():
                outputs, errors = self._compute_outputs_and_errors(batch)
            errors = batch.weights * errors
            results_by_call.append((outputs.detach(), errors.detach()))
            return errors.sum() if self.algorithm.sum_gradients else errors.mean()

        self.precision.step(compute_loss)
        return results_by_call[0]

    def _compute_outputs_and_errors(self, batch: Samples) -> tuple[Tensor, Tensor]:
        return compute_outputs_and_errors(self.net, self.algorithm.loss, batch.inputs, batch.targets[batch.labels])

    @contextmanager
    def _apply_hyperparameters(self, plan: Plan, epoch: int) -> Iterator[None]:
        """Set the optimizer's hyperparameters for `epoch`, and restore the unscheduled learning rates on exit.

        An optimizer that the caller created keeps its own hyperparameters, and only the schedule applies to it.
        """
        param_groups = self.optimizer.param_groups
        schedule_factor = float(plan.schedule[epoch])
        if isinstance(self.algorithm.rule, UpdateRule):
            for name in ("lr", "momentum", "weight_decay", "l1"):
                param_groups[0][name] = float(getattr(plan, name)[0])
            param_groups[0]["schedule"] = schedule_factor
        base_lrs = [group["lr"] for group in param_groups]
        try:
            for group, base_lr in zip(param_groups, base_lrs, strict=True):
                group["lr"] = base_lr * schedule_factor
            yield
        finally:
            for group, base_lr in zip(param_groups, base_lrs, strict=True):
                group["lr"] = base_lr

    def _load_optimizer_state(self, state: State) -> None:
        tensors = {key: tensor for key, tensor in state.items() if key.startswith("optimizer.")}
        loaded_tensors = self._loaded_optimizer_tensors
        self._loaded_optimizer_tensors = {}
        if tensors and all(loaded_tensors.get(key) is tensor for key, tensor in tensors.items()):
            return  # already loaded; skipping the reload preserves the optimizer's non-tensor state
        load_optimizer_tensors(tensors, self.optimizer, defaults=self._initial_optimizer_state)

    def evaluate(self, state: State, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        self.write_weights(state, self.net)
        # The seed is fixed because some modules use random numbers in evaluation mode too.
        with fork_torch_rng(0, self.device), temporary_mode(self.net, training=False), self.precision.autocast():
            outputs, errors = compute_outputs_and_errors(self.net, self.algorithm.loss, inputs, targets)
        return outputs[None], errors[None]

    def create_state(self, net: nn.Module) -> State:
        return self.read_weights(net) | {"step": torch.tensor(0)}

    def read_weights(self, net: nn.Module) -> State:
        return copy_module_tensors(net)

    def write_weights(self, state: State, net: nn.Module, row: int = 0) -> None:
        load_module_tensors(state, net)

    def check_finite(self, state: State) -> Tensor:
        finite_flags = [state[f"net.{name}"].isfinite().all() for name, _ in self.net.named_parameters()]
        return torch.stack(finite_flags).all(0, keepdim=True)
