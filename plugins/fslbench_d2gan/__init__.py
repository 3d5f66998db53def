"""D²GAN, the controls that synthesise features without a GAN, and the paper's figures."""

import fslbench
from fslbench_d2gan.d2gan import D2Gan
from fslbench_d2gan.dc import DistributionCalibration
from fslbench_d2gan.figures import AccuracyByFakes, SyntheticFeatures
from fslbench_d2gan.jitter import Jitter


@fslbench.hookimpl
def fslbench_methods() -> list[type[fslbench.Method]]:
    return [D2Gan, DistributionCalibration, Jitter]


@fslbench.hookimpl
def fslbench_figures() -> list[type[fslbench.Figure]]:
    return [AccuracyByFakes, SyntheticFeatures]
