"""Names and settings of the built-in character tasks."""

from dataclasses import dataclass

from bp_torch.settings import SettingsGroup, setting

# "numbers" is defined in ocr/training/trainer.py, and the others in datasets/builtin.py.
CHARACTER_TASKS = ("digits", "glyphs", "mnist", "fashion-mnist", "sequence", "numbers")


@dataclass(frozen=True)
class SequenceSettings(SettingsGroup):
    """Settings of the `sequence` task."""

    feedback: str = setting(
        "jordan",
        "recurrent connection: from the output (jordan) or the hidden layer (elman)",
        choices=("jordan", "elman", "none"),
    )
