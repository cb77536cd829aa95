"""Widen random blocks of GGUF's quantised types with the gguf package.

Usage: python scripts/reference/dtype_golden.py internal/base/dtype/testdata

Each file has the blocks of 512 elements, and then those elements in float32.
"""

import sys
from pathlib import Path

import gguf
import numpy as np

ELEMENTS = 512


def main() -> None:
    random = np.random.default_rng(1)
    for name in ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]:
        kind = gguf.GGMLQuantizationType[name]
        length, size = gguf.GGML_QUANT_SIZES[kind]
        while True:
            blocks = random.integers(0, 256, ELEMENTS // length * size, dtype=np.uint8)
            with np.errstate(invalid="ignore"):
                values = gguf.dequantize(blocks, kind)
            if np.isfinite(values).all():
                break
        Path(sys.argv[1], name.lower() + ".bin").write_bytes(blocks.tobytes() + values.astype("<f4").tobytes())


if __name__ == "__main__":
    main()
