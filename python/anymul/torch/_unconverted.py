"""The products that take no multiplier, known by the names of their functions."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from torch._ops import OpOverload, OpOverloadPacket

from anymul.torch._tracing import untraced

# Other spellings of the functions that are converted.
_OTHER_FORMS = frozenset(
    """
    conv1d conv2d linear matmul linalg_matmul __matmul__ __rmatmul__ mm bmm addmm addmm_ baddbmm
    baddbmm_ einsum scaled_dot_product_attention multi_head_attention_forward _grouped_mm
    """.split()  # noqa: SIM905
)

SUMS = _OTHER_FORMS | frozenset(
    """
    convolution _convolution conv3d conv_transpose1d conv_transpose2d conv_transpose3d conv_tbc
    deform_conv2d cudnn_convolution cudnn_convolution_transpose cudnn_convolution_relu
    cudnn_convolution_add_relu mkldnn_convolution mkldnn_linear
    flex_attention _native_multi_head_attention _transformer_encoder_layer_fwd
    _scaled_dot_product_attention_math _scaled_dot_product_cudnn_attention
    _scaled_dot_product_efficient_attention _scaled_dot_product_flash_attention
    _scaled_dot_product_flash_attention_for_cpu _flash_attention_forward
    _efficient_attention_forward
    bilinear _trilinear lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell
    mv addmv addmv_ dot vdot inner addbmm addbmm_ _addmm_activation tensordot chain_matmul
    matrix_power matrix_exp linalg_multi_dot linalg_vecdot linalg_matrix_power linalg_matrix_exp
    cdist pdist cosine_similarity cov corrcoef affine_grid
    _int_mm _scaled_mm _scaled_mm_v2 _scaled_grouped_mm _scaled_grouped_mm_v2
    _weight_int8pack_mm _weight_int4pack_mm _weight_int4pack_mm_for_cpu _dyn_quant_matmul_4bit
    _sparse_mm _sparse_addmm spmm smm hspmm sspaddmm sparse_sampled_addmm _cslt_sparse_mm
    """.split()  # noqa: SIM905
)

# These scale each element once.
ELEMENTWISE = frozenset(
    """
    mul mul_ multiply __mul__ __rmul__ __imul__ addcmul addcmul_ square prelu
    outer ger addr addr_ kron batch_norm instance_norm group_norm layer_norm rms_norm
    """.split()  # noqa: SIM905
)

_ALGEBRA = re.compile(
    r"fft_(?!.*(shift|freq))|i?stft|linalg_(?!.*norm|diagonal)"
    r"|p?inverse|cholesky|triangular_solve|lu_solve|(svd|qr|det|logdet|slogdet)$"
)
_CONTROL_FLOW = frozenset({"cond", "while_loop", "scan", "associative_scan", "map_impl"})
_KNOWN_LIBRARIES = ("aten", "prim", "prims", "anymul", "profiler", "c10d", "_c10d_functional")

UNSUPPORTED = "anymul has no such operation"


@untraced
def name_of(func: Callable[..., Any]) -> str:
    """Without its overload, and with its library if it is a custom op."""
    return _name_of(func)


@lru_cache(maxsize=4096)
def _name_of(func: Callable[..., Any]) -> str:
    name: str = getattr(func, "__name__", "").partition(".")[0]
    if isinstance(func, (OpOverload, OpOverloadPacket)):
        library = str(func).partition(".")[0]
        if library not in _KNOWN_LIBRARIES:
            return f"{library}::{name}"
        return name if library == "aten" else ""
    return name


@untraced
def why_exact(operation: str) -> str | None:
    """None for an operation that holds no sum of products."""
    return _why_exact(operation)


@cache
def _why_exact(operation: str) -> str | None:
    if operation in _CONTROL_FLOW:
        return "PyTorch runs its functions out of anymul's sight, except for the modules they call"
    if operation in SUMS:
        return "anymul does not take this form of it" if operation in _OTHER_FORMS else UNSUPPORTED
    if "::" in operation:
        return "it is a custom op, whose products anymul cannot see"
    return UNSUPPORTED if _ALGEBRA.match(operation) else None
