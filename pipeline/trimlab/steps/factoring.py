"""What the two factorisations share: replace layers, and say how well each was matched."""

from dataclasses import dataclass

from trimlab.networks.factors import Factored
from trimlab.networks.network import Network
from trimlab.steps.base import Context, Trained
from trimlab.training.distillation import Loss


@dataclass(frozen=True, kw_only=True)
class LayerFactoring(Trained):
    accepts = (None,)

    loss: Loss = "hinton"

    def factors(self, network: Network) -> dict[str, Factored]:
        raise NotImplementedError

    def reshape(self, network: Network) -> Network:
        self._replace(network)
        return network

    def apply(self, network: Network, context: Context) -> Network:
        replaced = self._replace(network)
        if not replaced:
            context.log.notes.append("No layer would have become smaller, so none was replaced.")
        elif not self.scratch:
            context.log.tables["Reconstruction error, before fine-tuning"] = [
                {"layer": name, "rank": factored.rank, "error": round(factored.error, 3)}
                for name, factored in replaced.items()
            ]
        return self.recover(network, context)

    def _replace(self, network: Network) -> dict[str, Factored]:
        replaced = self.factors(network)
        for name, factored in replaced.items():
            network.body.set_submodule(name, factored.layers)
        return replaced
