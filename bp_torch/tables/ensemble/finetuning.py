"""Fine-tune an ensemble: each member becomes a candidate that starts from its trained networks."""

import copy
from dataclasses import replace
from typing import Self, override

from torch import Tensor

from bp_torch.nn.ensemble import FoldEnsemble
from bp_torch.nn.mlp import MLP
from bp_torch.nn.predictor import Predictor
from bp_torch.tables.ensemble.adamw import AdamWCandidate, CandidateConfig
from bp_torch.tables.ensemble.candidate import Candidate
from bp_torch.tables.ensemble.encodings import FeatureStatistics
from bp_torch.tables.ensemble.folded_samples import FoldedSamples
from bp_torch.tables.ensemble.trainer import EnsembleTrainer

# The Huber loss bounds the effect of a gross error among the new targets.
BASE_CONFIG = CandidateConfig(
    "member",
    (),
    "linear",
    bin_count=0,
    lr=0.002,
    batch_size=32,
    weight_decay=0,
    huber_threshold=1,
    centers_residuals=False,
)


class FinetuningCandidate(AdamWCandidate):
    """Continues training the networks of one ensemble member, with that member's encoding."""

    def __init__(self, name: str, member: FoldEnsemble, data: FoldedSamples, seed: int, use_graphs: bool) -> None:
        self.member = member
        network = member.nets[0]
        config = replace(BASE_CONFIG, name=name, hidden_sizes=tuple(network.sizes[1:-1]))
        super().__init__(config, data, [], seed, use_graphs, encoding=member.encoding)

    @override
    def create_network(self, fold: int, dropout: float = 0.0) -> MLP:
        return copy.deepcopy(self.member.nets[fold % len(self.member.nets)]).float()

    @override
    def rebuild(self, data: FoldedSamples, statistics: list[FeatureStatistics]) -> Self:
        return type(self)(self.name, self.member, data, self.seed, self.engine.algorithm.use_graphs)


class FinetuningTrainer(EnsembleTrainer):
    """Trains the members of the task's `base_model`. The folds choose each member's epoch, and their new weights."""

    @property
    def base_model(self) -> Predictor:
        assert self.task.base_model is not None
        return self.task.base_model

    @override
    def _compute_scaling(self) -> dict[str, Tensor]:
        names = ("input_mean", "input_scale", "target_mean", "target_scale")
        return {name: getattr(self.base_model, name) for name in names}

    @override
    def _prepare_candidates(self, statistics: list[FeatureStatistics]) -> list[Candidate]:
        data, settings = self.data.to(self.device), self.settings.fit
        return [
            FinetuningCandidate(f"member_{number}", member, data, settings.seed, settings.graphs)
            for number, member in enumerate(copy.deepcopy(self.base_model.net.committees), 1)
        ]
