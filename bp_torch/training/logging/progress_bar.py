"""Progress bars on standard error."""

from torch import nn
from tqdm import tqdm

from bp_torch.training.history import History


class ProgressBar(tqdm):
    """The progress bar of the commands, which is also a callback for `fit`. It is displayed only on a terminal."""

    def __init__(self, total: int | None, unit: str = "epoch", disable: bool = False) -> None:
        # With `disable=None`, tqdm disables itself unless standard error is a terminal.
        super().__init__(total=total, unit=unit, disable=disable or None, leave=False, dynamic_ncols=True)

    def __call__(self, net: nn.Module, history: History) -> None:
        if history.stopped:
            self.close()
        elif history.errors:
            self.set_postfix_str(_format_metrics(history), refresh=False)
            self.update(history.epochs - self.n)


class FitProgressBar(tqdm):
    """The bar of `fit(progress=True)`, which also advances within an epoch. Notebooks and log files show it too."""

    def __init__(self, completed_epochs: int, epoch_count: int, batches_per_epoch: int | None) -> None:
        self.batches_per_epoch = batches_per_epoch
        self.started_epochs = completed_epochs
        super().__init__(
            desc=f"epoch {completed_epochs}/{epoch_count}",
            total=max(epoch_count, completed_epochs),
            initial=completed_epochs,
            bar_format="{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]",
            dynamic_ncols=True,
            miniters=0,
            smoothing=0,
        )

    def __call__(self, net: nn.Module, history: History) -> None:
        if history.errors:
            self.set_postfix_str(_format_metrics(history), refresh=False)
        self.started_epochs = history.epochs
        self._show_position(history.epochs, f"epoch {history.epochs}/{self.total}")
        if history.stopped:
            self.close()

    def record_batch(self, batch_index: int, *_: object) -> None:
        """A `BatchCallback`. If the length of an epoch is unknown, only the batch counter advances."""
        if batch_index == 0:
            self.started_epochs += 1
        description = f"epoch {self.started_epochs}/{self.total}, batch {batch_index + 1}"
        epoch_fraction = 0.0
        if self.batches_per_epoch:
            description += f"/{self.batches_per_epoch}"
            epoch_fraction = (batch_index + 1) / self.batches_per_epoch
        self._show_position(self.started_epochs - 1 + epoch_fraction, description)

    def _show_position(self, epochs: float, description: str) -> None:
        self.set_description_str(description, refresh=False)
        self.n = min(epochs, self.total)
        self.update(0)  # redraws at most ten times a second


def _format_metrics(history: History) -> str:
    text = f"error {history.errors[-1]:.3g}"
    if history.validation and history.validation[-1].accuracy is not None:
        text += f", eval accuracy {history.validation[-1].accuracy:.1%}"
    return text
