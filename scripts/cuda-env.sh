# shellcheck shell=bash
# Source this to point cgo at a CUDA 12 or 13 toolkit: the one in $CUDA_HOME, or else
# the first of the active conda environment, nvcc's own, /usr/local/cuda and /usr.

find_cuda() {
	local roots root dir
	if [[ -n ${CUDA_HOME:-} ]]; then
		roots=("$CUDA_HOME")
	else
		roots=("${CONDA_PREFIX:-}" "$(dirname "$(dirname "$(readlink -f "$(command -v nvcc || echo /)")")")" /usr/local/cuda /opt/cuda /usr)
	fi
	for root in "${roots[@]}"; do
		for dir in "$root"/targets/*-linux "$root"; do
			[[ -n $root && -f $dir/include/cuda.h ]] && echo "$dir" && return
		done
	done
	echo "found no CUDA toolkit (include/cuda.h); install one and set CUDA_HOME to its folder: see docs/gpu.md" >&2
	return 1
}

cuda_dir=$(find_cuda) || return 1
cuda_shim=$(cd "$(dirname "${BASH_SOURCE[0]}")/../kernels/cuda/shim" && pwd)
export CGO_ENABLED=1
# Go's build cache sees the flags, but not a change in a header outside the package.
cuda_headers=$(cat "$cuda_shim/cuda.h" "$cuda_dir/include/cuda.h" | cksum | tr ' ' _)
export CGO_CFLAGS="-O2 -DMINIGPT_HEADERS_$cuda_headers -Wno-deprecated-declarations '-I$cuda_shim' '-I$cuda_dir/include'"
# -lcuda finds an empty stand-in, and the driver is loaded at start-up instead, so that a
# machine without one gets advice and not the dynamic linker's complaint.
export CGO_LDFLAGS="-O2 '-L$cuda_shim' -Wl,--unresolved-symbols=ignore-all -Wl,-z,lazy -rdynamic"
