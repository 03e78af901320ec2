"""Generate command-line flags from the setting declarations."""

import argparse
from collections.abc import Collection
from typing import Any, NoReturn

from bp_torch.applications import SETTINGS_GROUPS, TASKS
from bp_torch.errors import InputError
from bp_torch.runs.settings import RUN_DEFAULTS
from bp_torch.settings import SettingSpec, format_flag
from bp_torch.tables.settings import CarrySettings

DATA_HELP = f"a table, a directory with one subdirectory of images per class, or one of {', '.join(TASKS)}"
MODEL_HELP = "a run directory, its model.safetensors, or the name of a pretrained model"
DEFAULT_OUTPUT_DIRECTORY = "runs/{task}/{time}"


class CommandParser(argparse.ArgumentParser):
    """A parser that omits absent flags from its result, so that the task's defaults apply to them."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, argument_default=argparse.SUPPRESS, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def add_setting_flags(
    parser: argparse.ArgumentParser, *, names: Collection[str] = (), allow_factor_lists: bool = False
) -> None:
    """Add a flag for each setting in `names`, or by default for every training setting.

    With `allow_factor_lists`, the settings that a study can vary accept several values.
    """
    added_names = set()
    for heading, settings_group in SETTINGS_GROUPS.items():
        argument_group = parser.add_argument_group(heading)
        for name, spec in settings_group.get_flag_specs().items():
            is_included = name in names if names else settings_group is not CarrySettings
            if is_included and name not in added_names:
                options = _build_argument_options(name, spec, allow_factor_lists)
                argument_group.add_argument(format_flag(name), **options)
                added_names.add(name)
    if not names:
        parser.epilog = "Values in brackets are defaults, unless the task or the update rule has its own."


def _build_argument_options(name: str, spec: SettingSpec, allow_factor_lists: bool) -> dict[str, Any]:
    """Return the keyword arguments of `add_argument` for one setting."""
    options: dict[str, Any] = {"help": spec.help.replace("%", "%%")}
    default = RUN_DEFAULTS.get(name, spec.default)
    if default is not None and default != ():
        options["help"] += f" [{default}]"
    if spec.parse is bool:
        options["action"] = argparse.BooleanOptionalAction
        return options
    options["type"] = spec.parse
    options["metavar"] = spec.metavar or "{" + ",".join(spec.choices) + "}"
    if spec.multiple or (allow_factor_lists and spec.factor):
        options["nargs"] = "+"
        options["action"] = "extend"
    return options
