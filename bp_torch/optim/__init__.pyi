from .momentum import Momentum as Momentum
from .muon import Muon as Muon
