"""The arguments of a run, and how they are merged with the checkpoint on a resume."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bp_torch.errors import require
from bp_torch.io.migrations import LOADER_OPTIONS, LoaderOptions
from bp_torch.pretrained import is_pretrained_name
from bp_torch.runs.directory import CHECKPOINT_FILENAME, lock_directory, validate_output_directory
from bp_torch.runs.settings import is_test_disabled
from bp_torch.settings import SettingSpec, format_flag
from bp_torch.training.algorithm import has_adaptive_steps
from bp_torch.training.checkpoint import load_checkpoint
from bp_torch.training.history import History

LOADER_VERSION = max(LOADER_OPTIONS)


@dataclass
class RunMetadata:
    """The JSON metadata that a run's checkpoint stores beside the history. The field names are the stored keys."""

    data: str | None  # a built-in task name or an absolute path; None for in-memory data
    overrides: dict[str, Any]  # the settings that the user passed
    settings: dict[str, Any]  # all resolved settings
    checksum: int  # CRC-32 of the data
    eval_split_name: str  # the split that is evaluated during training: "validation" or "test"
    diagnostics: dict[str, list[tuple[int, float]]] = field(default_factory=dict)  # (epoch, value) of each diagnostic
    resume_count: int = 0
    loader_version: int = LOADER_VERSION  # the key of the run's `LoaderOptions`


@dataclass
class ResumeState:
    """The directory and the checkpoint contents of a run that is being resumed."""

    directory: Path
    history: History
    metadata: RunMetadata


@dataclass
class RunRequest:
    """The data and the overrides that the user passed, for a new run or a resumed one."""

    data: Any
    overrides: dict[str, Any]
    declarations: Mapping[str, SettingSpec]  # every setting that can be overridden
    output_directory: str | Path | None = None  # only for a new run
    resume_state: ResumeState | None = None

    def serialize_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Convert `settings` to JSON values, with absolute paths."""
        serialized = {}
        for name, value in settings.items():
            if name == "test" and is_test_disabled(value):
                value = "none"
            elif name == "finetune" and is_pretrained_name(value):
                pass  # a name, not a path
            elif name in self.declarations and self.declarations[name].path:
                value = to_absolute_path(value)
            elif isinstance(value, tuple):
                value = list(value)
            serialized[name] = value
        return serialized


def get_loader_options(resume_state: ResumeState | None) -> LoaderOptions:
    """Return the options with which a resumed run first loaded its data, or the current ones for a new run."""
    return LOADER_OPTIONS[resume_state.metadata.loader_version if resume_state else LOADER_VERSION]


def to_absolute_path(data: Any) -> str | None:
    """Return the absolute path of `data`, or None for in-memory data."""
    return str(Path(data).resolve()) if isinstance(data, str | Path) else None


@contextmanager
def open_request(request: RunRequest, resume: str | Path | None) -> Iterator[RunRequest]:
    """Yield the validated request. If `resume` is a run directory, lock it and merge its checkpoint in."""
    if resume is None:
        if request.output_directory is not None:
            validate_output_directory(request.output_directory)
        yield request
        return

    directory = Path(resume)
    checkpoint_path = directory / CHECKPOINT_FILENAME
    require(
        request.output_directory is None,
        f"--out {request.output_directory} conflicts with --resume, which writes to {directory}; omit --out",
    )
    require(
        checkpoint_path.is_file(),
        f"--resume {directory} has no checkpoint; expected a run directory with {CHECKPOINT_FILENAME}",
    )
    with lock_directory(directory):
        history, stored_metadata = load_checkpoint(checkpoint_path)
        metadata = RunMetadata(**stored_metadata)
        _validate_resume_overrides(request, metadata)
        require(
            request.data is not None or metadata.data,
            f"{directory} was trained on in-memory data, but data is None; pass the same data again",
        )
        data = metadata.data if request.data is None else request.data
        overrides = metadata.overrides | request.overrides
        yield RunRequest(data, overrides, request.declarations, resume_state=ResumeState(directory, history, metadata))


def _validate_resume_overrides(request: RunRequest, metadata: RunMetadata) -> None:
    """Raise `InputError` if `request` changes a setting that is fixed for the whole run."""
    for name, value in request.serialize_settings(request.overrides).items():
        spec = request.declarations[name]
        saved_value = metadata.settings.get(name, spec.default)
        can_change = spec.resumable or name == "test"  # the checksum detects different test samples
        if name == "lr" and has_adaptive_steps(metadata.settings.get("optimizer")):
            can_change = False  # lr only sets the initial step size of these rules
        require(
            can_change or value == saved_value,
            f"{format_flag(name)} cannot change on --resume: got {value}, expected {saved_value}; "
            "omit it, or start a new run",
        )
