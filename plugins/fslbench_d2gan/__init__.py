"""D²GAN, the controls that synthesise features without a GAN, and the paper's figures."""

import fslbench
from fslbench_d2gan.controls import DistributionCalibration, Jitter
from fslbench_d2gan.figures import AccuracyByFakes, SyntheticFeatures
from fslbench_d2gan.method import D2Gan


@fslbench.hookimpl
def fslbench_methods() -> list[type[fslbench.Method]]:
    return [D2Gan, DistributionCalibration, Jitter]


@fslbench.hookimpl
def fslbench_figures() -> list[type[fslbench.Figure]]:
    return [AccuracyByFakes, SyntheticFeatures]
