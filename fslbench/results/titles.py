"""Names as the papers write them."""

from fslbench.results.record import Record
from fslbench.specs.spec import AUTOMATIC, GIVEN

DATASETS = {
    "caltech101": "Caltech-101",
    "cifar100": "CIFAR-100",
    "cub": "CUB",
    "eurosat": "EuroSAT",
    "mini-imagenet": "mini-ImageNet",
    "omniglot": "Omniglot",
}
NAMED_SPLITS = {("cifar100", "cifar-fs"): "CIFAR-FS", ("cifar100", "fc100"): "FC100"}
# Records of version 0.1.0 hold no `display_name`.
RELEASED_METHODS = {
    "anil": "ANIL",
    "baseline++": "Baseline++",
    "bd-cspn": "BD-CSPN",
    "centroid": "Cosine centroid",
    "d2gan": "D²GAN",
    "dc": "DC",
    "finetune": "Fine-tuning",
    "jitter": "Jitter",
    "l2l-maml": "MAML (learn2learn)",
    "l2l-meta-curvature": "Meta-Curvature",
    "l2l-meta-sgd": "Meta-SGD",
    "laplacianshot": "LaplacianShot",
    "logreg": "Logistic regression",
    "maml": "MAML",
    "matching": "MatchingNet",
    "meta-baseline": "Meta-Baseline",
    "metagan-maml": "MetaGAN+MAML",
    "metagan-rn": "MetaGAN+RN",
    "protonet": "ProtoNet",
    "pt-map": "PT-MAP",
    "relationnet": "RelationNet",
    "simpleshot": "SimpleShot",
    "svm": "SVM",
    "tim": "TIM",
}


def method_name(record: Record) -> str:
    return record.display_name or RELEASED_METHODS.get(record.method, record.method)


def dataset_name(dataset: str, split: str) -> str:
    if split in (AUTOMATIC, GIVEN):  # A user's folder, whatever it is called.
        return dataset
    return NAMED_SPLITS.get((dataset, split)) or DATASETS.get(dataset, dataset)
