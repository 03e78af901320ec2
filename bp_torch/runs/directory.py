"""Create and lock the output directory of a run or a study."""

import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from bp_torch.errors import InputError, require

CHECKPOINT_FILENAME = "checkpoint.safetensors"
HISTORY_FILENAME = "history.csv"
METRICS_FILENAME = "metrics.json"
LOCK_FILENAME = ".lock"
MAX_TASK_NAME_LENGTH = 80


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`, or raise `InputError` if another run holds it.

    The operating system releases the lock when the process exits, even if it is killed.
    """
    lock = FileLock(directory / LOCK_FILENAME, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{directory} is locked by another run; wait for that run to finish, or stop it") from None
    try:
        yield
    finally:
        lock.release()


def validate_output_directory(directory: str | Path) -> None:
    """Raise `InputError` unless `directory` is new or empty."""
    require(
        is_directory_available(Path(directory)),
        f"--out {directory} is in use, expected a new or empty directory; "
        f"choose another --out, or continue with --resume {directory}",
    )


def is_directory_available(directory: Path) -> bool:
    """Return whether `directory` is missing, or contains only the lock and temporary files of a killed run."""
    if not directory.exists():
        return True
    if not directory.is_dir():
        return False
    return all(path.suffix == ".partial" or path.name == LOCK_FILENAME for path in directory.iterdir())


@contextmanager
def create_run_directory(template: str | Path, task_name: str, initialize: Callable[[Path], None]) -> Iterator[Path]:
    """Create a directory and hold its lock. `{task}` and `{time}` in `template` are substituted.

    `initialize` writes the first file before the directory gets its name, so a run that is killed at any
    moment can be resumed.
    """
    safe_task_name = re.sub(r"[^\w-]+", "_", task_name)[:MAX_TASK_NAME_LENGTH]
    template = str(template).replace("{task}", safe_task_name)
    if "{time}" in template:
        directory = _create_timestamped_directory(template, initialize)
        is_new = True
    else:
        directory = Path(template)
        is_new = _try_create_directory(directory, initialize)
    if not is_new:
        validate_output_directory(directory)
    with lock_directory(directory):
        if not is_new:
            validate_output_directory(directory)  # another process may have written to it before it was locked
            initialize(directory)
        yield directory


def _create_timestamped_directory(template: str, initialize: Callable[[Path], None]) -> Path:
    """Substitute `{time}` in `template`, with a numeric suffix if another run started in the same second."""
    timestamp = time.strftime("%Y%m%d-%H%M%S")
    directory = Path(template.replace("{time}", timestamp))
    attempt = 1
    while not _try_create_directory(directory, initialize):
        attempt += 1
        directory = Path(template.replace("{time}", f"{timestamp}-{attempt}"))
    return directory


def _try_create_directory(directory: Path, initialize: Callable[[Path], None]) -> bool:
    """Initialize a temporary directory and rename it to `directory`. Return False if `directory` exists."""
    if directory.exists():
        return False
    staging_directory = directory.parent / f".{uuid.uuid4().hex}.partial"
    staging_directory.mkdir(parents=True)
    try:
        initialize(staging_directory)
        staging_directory.rename(directory)
    except OSError:
        if directory.exists():
            return False
        raise
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    return True
