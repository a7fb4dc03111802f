"""What the CPU that Numba compiles for can run."""

from numba.core.registry import cpu_target

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def cpu_has(feature: str) -> bool:
    """Whether Numba compiles for a CPU with this LLVM feature, such as "avx2"."""
    return f"+{feature}" in _FEATURES
