"""Neural network ops."""

from jaxops._ops.convolution.dense import conv2d
from jaxops._ops.convolution.depthwise import depthwise_conv

__all__ = ["conv2d", "depthwise_conv"]
