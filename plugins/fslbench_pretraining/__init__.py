"""Ways to train the backbone that heads share."""

import fslbench
from fslbench_pretraining.cosine import Cosine
from fslbench_pretraining.supervised import Supervised


@fslbench.hookimpl
def fslbench_pretrainings() -> list[type[fslbench.Pretraining]]:
    return [Cosine, Supervised]
