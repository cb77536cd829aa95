#!/usr/bin/env bash
# Checks how a GPU binary starts without a working driver. It needs a C compiler, for stand-in drivers, and no GPU.
#
# Usage: scripts/check-gpu-start.sh BINARY
set -euo pipefail
binary=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export LD_LIBRARY_PATH=$scratch${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

# expect STATUS TEXT ARGUMENT...
expect() {
	local output status=0
	output=$("$binary" "${@:3}" 2>&1) || status=$?
	[[ $status == "$1" && $output == *"$2"* ]] && return
	printf 'minigpt %s: want exit code %s and "%s", got %s and:\n%s\n' "${*:3}" "$1" "$2" "$status" "$output" >&2
	exit 1
}

# starts_and_says TEXT: only opening the GPU fails.
starts_and_says() {
	expect 0 Usage: --help
	expect 0 step_milliseconds bench train --device cpu --config tiny --steps 1 --json
	expect 1 "$1" info
}

# stand_in RESULT is a driver that has no GPUs, and whose cuInit gives that result.
stand_in() {
	"${CC:-cc}" -shared -fPIC -o libcuda.so.1 -x c - <<-C
		static int started;
		int cuInit(unsigned flags) { started = $1 == 0; return $1; }
		int cuDeviceGetCount(int *count) { *count = 0; return started ? 0 : 3; }
	C
}

: >libcuda.so.1 # hides any real one
starts_and_says "the NVIDIA driver (libcuda.so.1) cannot be loaded"
stand_in 100
starts_and_says "no GPU is visible"
stand_in 34
starts_and_says "the toolkit's stub"
stand_in 803
starts_and_says "CUDA error 803"
stand_in 0
starts_and_says "there is no GPU cuda:0"
