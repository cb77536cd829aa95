#!/usr/bin/env bash
# Assembles the committed PTX for each kind of card that would load it. It needs no GPU.
#
# Usage: [PTXAS=path] scripts/check-ptx.sh    (ptxas from CUDA 12.8 or later)
set -euo pipefail
cd "$(dirname "$0")/../kernels/cuda/internal/ptx"

for file in *.ptx; do
	case $file in
	*.sm_80.ptx)
		targets=(80 86)
		[[ -f ${file%80.ptx}90.ptx ]] || targets+=(120)
		;;
	*.sm_90.ptx) targets=(90 120) ;;
	*) targets=(90a) ;;
	esac
	for target in "${targets[@]}"; do echo "$file -arch=sm_$target"; done
done | xargs -L 1 -P "$(nproc)" "${PTXAS:-ptxas}" -o /dev/null
