"""Baseline++."""

import fslbench
from fslbench_heads.finetune import FineTune, FineTuneOptions


class BaselinePlusPlusOptions(FineTuneOptions):
    # Its pretraining trains only the features' directions, and centring would mix their lengths in.
    centre: bool = False


class BaselinePlusPlus(FineTune):
    """`finetune` on the `cosine` pretraining, without centring.

    The head starts at the class means, and not at random.
    """

    name = "baseline++"
    display_name = "Baseline++"
    citation = fslbench.Citation(
        "Chen et al.",
        2019,
        "A Closer Look at Few-shot Classification",
        "https://arxiv.org/abs/1904.04232",
        "Not compared with its authors' code. Its head was scored beside the paper's on "
        "validation classes.",
    )
    options: BaselinePlusPlusOptions
    default_pretraining = "cosine"

    @classmethod
    def misnamed_on(cls, pretraining: str | None) -> str | None:
        if pretraining == cls.default_pretraining:
            return None
        return "without its own pretraining, it is `finetune`. Use --method finetune."
