"""A benchmark harness for few-shot learning.

The public names are imported on first use, so that commands which only read results never wait
for torch.
"""

lazy from fslbench.backbones.base import Backbone
lazy from fslbench.backbones.blocks import ConvBlock, Norm
lazy from fslbench.backbones.clip import Clip
lazy from fslbench.data.dataset import Dataset
lazy from fslbench.data.description import describe
lazy from fslbench.data.download import Download
lazy from fslbench.data.listing import Example, Listing
lazy from fslbench.data.samplers.base import Sampler, Sizes
lazy from fslbench.figures.base import Figure
lazy from fslbench.figures.page import report
lazy from fslbench.figures.plotting import plot
lazy from fslbench.methods.adapter import Adapted, Adapter, Tuner
lazy from fslbench.methods.augmentation import augment
lazy from fslbench.methods.episodic_method import EpisodicMethod, EpisodicOptions, StageOptions
lazy from fslbench.methods.feature_method import FeatureMethod, FeatureOptions
lazy from fslbench.methods.feeds import Batches, Episodic
lazy from fslbench.methods.method import Citation, Method
lazy from fslbench.methods.options import Context, Options, Setting
lazy from fslbench.methods.pretraining import Pretraining, PretrainingOptions
lazy from fslbench.methods.stage import Stage, Update, schedule
lazy from fslbench.plugin.hooks import hookimpl
lazy from fslbench.reporting.tables import table
lazy from fslbench.results.comparison import compare
lazy from fslbench.results.record import Record
lazy from fslbench.results.store import load_results
lazy from fslbench.runs.classifier import Classifier, load_classifier
lazy from fslbench.runs.conformance import check
lazy from fslbench.runs.exported_episodes import export_episodes
lazy from fslbench.runs.exported_weights import export
lazy from fslbench.runs.models import Model, load_model
lazy from fslbench.runs.prediction import predict
lazy from fslbench.runs.running import run
lazy from fslbench.specs.tuning import Between
lazy from fslbench.support.cache import cache_usage, clear_cache
lazy from fslbench.support.console import progress
lazy from fslbench.support.errors import Skipped, UserError
lazy from fslbench.sweeps.sweeping import sweep
lazy from fslbench.sweeps.tuning import tune
lazy from fslbench.tensors.devices import seeded
lazy from fslbench.tensors.distances import cosines, nearest_neighbours, squared_distances, unit
lazy from fslbench.tensors.linear import QuickLinear, quick_linear
lazy from fslbench.tensors.task import Batch, Task, TrainingTask

__all__ = [
    "Adapted",
    "Adapter",
    "Backbone",
    "Batch",
    "Batches",
    "Between",
    "Citation",
    "Classifier",
    "Clip",
    "Context",
    "ConvBlock",
    "Dataset",
    "Download",
    "Episodic",
    "EpisodicMethod",
    "EpisodicOptions",
    "Example",
    "FeatureMethod",
    "FeatureOptions",
    "Figure",
    "Listing",
    "Method",
    "Model",
    "Norm",
    "Options",
    "Pretraining",
    "PretrainingOptions",
    "QuickLinear",
    "Record",
    "Sampler",
    "Setting",
    "Sizes",
    "Skipped",
    "Stage",
    "StageOptions",
    "Task",
    "TrainingTask",
    "Tuner",
    "Update",
    "UserError",
    "augment",
    "cache_usage",
    "check",
    "clear_cache",
    "compare",
    "cosines",
    "describe",
    "export",
    "export_episodes",
    "hookimpl",
    "load_classifier",
    "load_model",
    "load_results",
    "nearest_neighbours",
    "plot",
    "predict",
    "progress",
    "quick_linear",
    "report",
    "run",
    "schedule",
    "seeded",
    "squared_distances",
    "sweep",
    "table",
    "tune",
    "unit",
]
