"""From images to an accuracy."""

from torch import nn
from torch.utils.data import DataLoader

from benchmarks.speed import common
from benchmarks.speed.common import Done, Work
from fslbench.engine.fitting import Fitter

EPISODES = 600
UNCACHED_EPISODES = 15  # Each costs the peer the same, so a few give its rate.


def _trained() -> Fitter:
    fitted = common.fitter("protonet", "mini-imagenet", "auto", shots=5, options={"steps": 50})
    fitted.fit()
    return fitted


def ours() -> Work:
    return common.our_evaluation(_trained(), EPISODES)


def easyfsl() -> Work:
    from easyfsl.methods import PrototypicalNetworks

    fitted = _trained()
    model = PrototypicalNetworks(common.plain_network(fitted.method.backbone, nn.Flatten()))
    images = common.InMemory(fitted, fitted.benchmark.scored)
    return lambda: common.easyfsl_evaluation(fitted, model, images, UNCACHED_EPISODES)


def easyfsl_with_cache() -> Work:
    from easyfsl.datasets import FeaturesDataset
    from easyfsl.methods import PrototypicalNetworks
    from easyfsl.utils import predict_embeddings

    fitted = _trained()
    network = common.plain_network(fitted.method.backbone, nn.Flatten()).eval()
    images = common.InMemory(fitted, fitted.benchmark.scored)

    def work() -> Done:
        table = predict_embeddings(DataLoader(images, 128), network, device=str(fitted.device))
        features = FeaturesDataset.from_dataframe(table)
        return common.easyfsl_evaluation(fitted, PrototypicalNetworks(), features, EPISODES)

    return work
