#!/usr/bin/env bash
# Runs every GPU test, plainly and under compute-sanitizer's memcheck and racecheck.
#
# Usage: scripts/test-gpu.sh          build and run
#        scripts/test-gpu.sh build    only build, into bin/ (needs Go and a toolkit, but no GPU)
#        scripts/test-gpu.sh run      only run what is in bin/ (needs a GPU, but no Go)
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
packages=(kernels kernels/cuda model inference)

binary() { echo "$root/bin/${1//\//-}.test"; }

build() {
	# shellcheck source=scripts/cuda-env.sh
	source scripts/cuda-env.sh
	for package in "${packages[@]}"; do
		go test -c -tags gpu -ldflags=-s -o "$(binary "$package")" "./$package"
	done
}

# sanitize PACKAGE TOOL prints its report in one piece. Even a warning fails it.
sanitize() {
	local report status=0
	# Some tests make calls fail on purpose, so only faults in kernels count.
	report=$(cd "$1" && compute-sanitizer --tool "$2" --report-api-errors no --print-limit 0 "$(binary "$1")" -test.short -test.timeout 8m 2>&1) || status=1
	printf '== %s under %s\n%s\n' "$1" "$2" "$report"
	[[ $status == 0 && $report == *$'\nPASS\n'*'SUMMARY: '* ]] || return 1
	# Racecheck finds hazards in cuBLASLt's nvjet kernels, and crashes if it is told to leave them out.
	[[ $(grep '^========= [^ ]' <<<"$report" | grep -cvE 'COMPUTE-SANITIZER|SUMMARY: |Race reported .* nvjet_') == 0 ]]
}

run() {
	local failed=0 package
	for package in "${packages[@]}"; do
		echo "== $package"
		(cd "$package" && "$(binary "$package")" -test.timeout 3m) || failed=1
	done
	# The other packages run no further kernels. These go side by side, as racecheck is slow on the host.
	export root && export -f binary sanitize
	printf '%s\n' {kernels,kernels/cuda}' '{memcheck,racecheck} | xargs -P 4 -n 2 bash -c 'sanitize "$@"' sanitize || failed=1
	return "$failed"
}

case ${1:-both} in
build) build ;;
run) run ;;
both)
	build
	run
	;;
*)
	echo "usage: $0 [build|run]" >&2
	exit 2
	;;
esac
