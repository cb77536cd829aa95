#!/usr/bin/env bash
# Compiles kernels/cuda/src to the PTX that the program embeds. Run it after changing a
# kernel. A module is built for sm_80, unless its name starts with hopper_. It is also built for sm_90a,
# which only Hopper runs, if it has warpgroup products, or else for sm_90 if it has other Hopper code.
#
# Usage: [NVCC=path] scripts/build-ptx.sh [MODULE...]
set -euo pipefail
cd "$(dirname "$0")/../kernels/cuda/src"
nvcc=${NVCC:-nvcc}
out=../internal/ptx

# One exact compiler keeps the output reproducible; an early one suits more drivers.
release=V12.4.131
[[ $("$nvcc" --version) == *$release* ]] || {
	echo "the committed PTX is made by nvcc $release; set NVCC to it (conda-forge: cuda-nvcc-impl=${release#V})" >&2
	exit 1
}

if (($# == 0)); then
	rm -f "$out"/*.ptx
	set -- *.cu
fi
for module in "${@%.cu}"; do
	[[ $module == hopper_* ]] || echo "$module" 80
	case $(gcc -x c++ -MM -MG "$module.cu") in
	*wgmma.cuh*) echo "$module" 90a ;;
	*hopper.cuh*) echo "$module" 90 ;;
	esac
done | while read -r module target; do
	printf '%s\0' "-arch=sm_$target" "$module.cu" "-o=$out/$module.sm_$target.ptx"
done | xargs -0 -n 3 -P "$(nproc)" "$nvcc" -ccbin gcc -std=c++17 -ptx -Werror all-warnings
