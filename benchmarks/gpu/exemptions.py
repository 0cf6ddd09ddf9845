"""Where jaxops' program may be worse than stock JAX's by a criterion, up to which limit, and why."""

from benchmarks.gpu.criteria import Exemption

_OPTIONAL_GRADIENT = "(gradient of )?"
_SPECTRAL_OPS = "(eigh|eigvalsh|generalized_eigh|map_eigenvalues|svd|svdvals|pinv|lstsq|polar)"

EXEMPTIONS = [
    Exemption(
        r"(sort|top_k|percentile)\(\w+\[\d+, \d+\].*axis=0",
        "bytes",
        2.1,
        "The primitives order the last axis, so a leading axis is transposed. Stock JAX reads it with a stride.",
    ),
    Exemption(
        rf"{_OPTIONAL_GRADIENT}(bincount|segment_sum|segment_mean|segment_softmax)\(.*float64",
        "bytes",
        3.5,
        "Float64 has no wider accumulator, so a tree of partial sums bounds the error. Stock JAX adds in sequence.",
    ),
    Exemption(
        r"gradient of bincount\(int32\[\d+\], float32\[\d+\], length=\d{7}",
        "bytes",
        1.6,
        "Float32 is summed in a table of float64, which is as large as the data if there are millions of bins.",
    ),
    Exemption(
        r"gradient of histogramdd\(float64\[\d+, 2\], \d+, weights=None",
        "bytes",
        1.4,
        "Without weights only the edges have a gradient, and XLA reduces the extremes of each column in its own pass.",
    ),
    Exemption(
        r"gradient of det\(",
        "synchronization",
        1,
        "Matrices whose inverse is out of range need complete pivoting, in a loop that usually has no iteration.",
    ),
    Exemption(
        r"expm\(",
        "synchronization",
        1,
        "The number of squarings depends on the norm. Stock JAX always runs 16, and returns NaN if it needs more.",
    ),
    Exemption(r"gradient of expm\(", "synchronization", 2, "As for `expm`, in the value and in its derivative."),
    Exemption(
        rf"{_OPTIONAL_GRADIENT}{_SPECTRAL_OPS}\(float\d+\[\d+, ([1-4], \d+|\d+, [1-4])\]",
        "bytes",
        5.5,
        "Each Jacobi sweep is a pass over the batch. Stock JAX's are inside a cuSOLVER call, which counts as one.",
    ),
    Exemption(
        rf"{_OPTIONAL_GRADIENT}{_SPECTRAL_OPS}\(",
        "bytes",
        3.5,
        "Around the same cuSOLVER call, jaxops scales the matrices against overflow and applies its sign convention.",
    ),
    Exemption(
        r"categorical\(",
        "bytes",
        6.5,
        "It builds a table of the distribution and searches it. Stock JAX generates noise for each class and sample.",
    ),
]
