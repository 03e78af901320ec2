"""The settings of `train noise`."""

from dataclasses import dataclass

from bp_torch.settings import SettingsGroup, setting


@dataclass(frozen=True)
class NoiseSettings(SettingsGroup):
    """The settings that only `train noise` accepts."""

    images: str | None = setting(None, "a directory of clean images to train on", "DIR", path=True)
