import torch

import fslbench


class Smooth(fslbench.Backbone):
    name = "smooth"

    def build(self, channels, size):
        return torch.nn.Sequential(torch.nn.Conv2d(channels, 16, 4, 4), torch.nn.Tanh())


@fslbench.hookimpl
def fslbench_backbones():
    return [Smooth]
