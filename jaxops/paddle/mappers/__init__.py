"""One mapper per operator type, by family. Importing a module registers its mappers."""

from jaxops.paddle.mappers import (  # noqa: F401
    activations,
    convolution,
    creation,
    elementwise,
    gradients,
    indexing,
    linalg,
    normalization,
    ordering,
    pooling,
    random,
    recurrent,
    reductions,
    resize,
    shapes,
    slicing,
)
