"""Where the reference records are, and the selectors that name their runs."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
RECORDS = ROOT / "results/reference"
SHOTS = (1, 5)

# The ablation fixes `pretrain_seed`, and the paper's own second stage has no residual.
D2GAN = "d2gan:pretrain_seed=none,residual=true"
LOGREG = "logreg:pretrain_seed=none"
METAGAN_MAML, MAML = "metagan-maml:generator=true", "metagan-maml:generator=false"
METAGAN_RN, RN = "metagan-rn:generator=true", "metagan-rn:generator=false"

OMNIGLOT = "dataset=omniglot,labelled=1,recipe=fast"
FEW_SAMPLES = "dataset=omniglot,labelled=0.1,labelled_level=sample"
FEW_TASKS = "dataset=omniglot,labelled=0.1,labelled_level=task"
CIFAR_FS, TRINET = "split=cifar-fs", "split=trinet"
MINI_IMAGENET = "dataset=mini-imagenet"
MINI_SMALL, MINI_DEEP = f"{MINI_IMAGENET},backbone=small", f"{MINI_IMAGENET},backbone=deep"
TITLES = {
    OMNIGLOT: "Omniglot",
    FEW_SAMPLES: "Omniglot, 10% of images labelled",
    FEW_TASKS: "Omniglot, 10% of classes labelled",
    CIFAR_FS: "CIFAR-FS",
    TRINET: "CIFAR-100 trinet, wide",
    MINI_IMAGENET: "mini-ImageNet",
    MINI_SMALL: "mini-ImageNet, small",
    MINI_DEEP: "mini-ImageNet, deep",
}


def selector(method: str, data: str, shots: int) -> str:
    return f"{method}{',' if ':' in method else ':'}{data},shots={shots}"
