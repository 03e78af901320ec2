import inspect
from dataclasses import dataclass

import pytest

from bp_torch.settings import SettingsGroup, document_settings, setting


@dataclass(frozen=True)
class ExampleSettings(SettingsGroup):
    lr: float = setting(0.1, "learning rate")


@pytest.mark.parametrize("later_sections", ["", "\n\nReturns:\n    The history."])
def test_document_settings_extends_the_args_section_and_the_signature(later_sections):
    def train(net, **settings):
        pass

    train.__doc__ = "Train.\n\nArgs:\n    net: The network." + later_sections
    document_settings(ExampleSettings)(train)
    assert train.__doc__ == "Train.\n\nArgs:\n    net: The network.\n    lr: Learning rate." + later_sections
    assert str(inspect.signature(train)) == "(net, *, lr=0.1)"
