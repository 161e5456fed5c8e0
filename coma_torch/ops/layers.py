"""Convolutions that train with batch normalisation, and are stored and run without."""

import copy
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

_MOST_DIRECT_PIXELS = 4 * 48 * 48


def convolution_block(
    in_channels: int, out_channels: int, kernel_size: int, stride: int, batch_norm: bool
) -> nn.Sequential:
    """A convolution, a batch normalisation and a ReLU. An `Identity` keeps the stored names the same without one."""
    padding = (kernel_size - stride + 1) // 2  # so that the output is the input's size over the stride
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=not batch_norm)
    convolution.weight.data = convolution.weight.data.contiguous(memory_format=torch.channels_last)
    norm = nn.BatchNorm2d(out_channels) if batch_norm else nn.Identity()
    return nn.Sequential(convolution, norm, nn.ReLU(inplace=True))


def convolution_body(layers: Iterable[tuple[int, int, int]], batch_norm: bool) -> nn.Sequential:
    """Blocks that read a grey image, from each one's channels, kernel size and stride."""
    body = nn.Sequential()
    in_channels = 1
    for channels, kernel_size, stride in layers:
        body.extend(convolution_block(in_channels, channels, kernel_size, stride, batch_norm))
        in_channels = channels
    return body


def run_blocks(body: nn.Sequential, grey: Tensor) -> Tensor:
    """(N, H', W', C) from (N, 1, H, W), through blocks from `convolution_block`.

    For a few small crops on the CPU, calling modules and preparing oneDNN take as long as the arithmetic. There,
    ATen's own convolution saves up to half.
    """
    features = as_channels_last(grey)
    if not torch.is_inference_mode_enabled() or not grey.is_cpu or grey.numel() > _MOST_DIRECT_PIXELS:
        return body(features).permute(0, 2, 3, 1)
    for layer in body:
        if isinstance(layer, nn.Conv2d):
            features = torch.ops.aten.thnn_conv2d.default(
                features, layer.weight, layer.kernel_size, layer.bias, layer.stride, layer.padding
            ).relu_()
        elif isinstance(layer, nn.BatchNorm2d):
            raise RuntimeError("Fold the batch normalisations before inference.")
    return features.permute(0, 2, 3, 1)


def as_channels_last(grey: Tensor) -> Tensor:
    """(N, 1, H, W) with the strides that choose that layout. `contiguous` would leave them, as there is one channel."""
    count, _, height, width = grey.shape
    return grey.view(count, height, width, 1).permute(0, 3, 1, 2)


def folded[Network: nn.Module](network: Network) -> Network:
    """A copy for inference, with each batch normalisation folded into the convolution before it."""
    network = copy.deepcopy(network).eval()
    for layers in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index in range(1, len(layers)):
            convolution = layers[index - 1]
            norm = layers[index]
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                layers[index - 1] = fuse_conv_bn_eval(convolution, norm)
                layers[index] = nn.Identity()
    return network
