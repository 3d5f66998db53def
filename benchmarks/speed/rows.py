"""What is compared. Each side is named as MODULE.FUNCTION in this package."""

from typing import NamedTuple


class Row(NamedTuple):
    title: str
    unit: str
    target: int
    ours: str
    peer: str
    peer_name: str = "EasyFSL"


EVALUATION = "Evaluate ProtoNet, Conv4, mini-ImageNet, 5-shot"
ROWS = {
    "images": Row(EVALUATION, "episodes", 20, "evaluation.ours", "evaluation.easyfsl"),
    "feature-cache": Row(
        "The same",
        "episodes",
        3,
        "evaluation.ours",
        "evaluation.easyfsl_with_cache",
        "EasyFSL, with its feature cache",
    ),
    "head": Row(
        "ProtoNet head, 512 features", "episodes", 10, "heads.protonet", "heads.peer_protonet"
    ),
    "tim": Row("TIM head, 50 steps", "episodes", 20, "heads.tim", "heads.peer_tim"),
    "finetune": Row(
        "Fine-tuning, 200 steps", "episodes", 20, "heads.finetune", "heads.peer_finetune"
    ),
    "train-84": Row(
        "Train ProtoNet, 84 px", "images", 3, "training.photos", "training.peer_photos"
    ),
    "train-28": Row(
        "Train ProtoNet, Omniglot",
        "images",
        3,
        "training.characters",
        "training.peer_characters",
        "plain PyTorch",
    ),
    "maml-28": Row(
        "Second-order MAML, Omniglot, 32 tasks, 1 step",
        "tasks",
        3,
        "maml.characters",
        "maml.peer_characters",
        "learn2learn",
    ),
    "maml-32": Row(
        "Second-order MAML, CIFAR-FS, 4 tasks, 5 steps",
        "tasks",
        2,
        "maml.photos",
        "maml.peer_photos",
        "learn2learn",
    ),
    "d2gan": Row(
        "D²GAN test stage, 300 fakes a class",
        "episodes",
        5,
        "heads.d2gan",
        "heads.peer_d2gan",
        "a loop with scikit-learn",
    ),
}
