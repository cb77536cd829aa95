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

# parts PACKAGE divides its tests, as a sanitizer waits on one core for each process.
# Decoding and quantised ops have no kernels of their own for other cards, so they run once.
parts() {
	local test quick=''
	for test in $("$(binary "$1")" -test.list ^Test); do
		case $test in
		TestOpsAgree*) printf '%s\n' "$test"/{best/f32,{best,general}/bf16}/'^'{'[AB]',C,'[D-L]','[M-Z]','[^A-Z]'} ;;
		TestDecoding* | TestQuantisedOps*) echo "$test/best" ;;
		TestDrawsStay* | TestPacked* | TestDrawingOn* | TestAModel*) echo "$test" ;;
		*) quick+="|$test" ;;
		esac
	done
	echo "${quick#|}"
}

# sanitize TOOL PACKAGE PATTERN prints a line, and the report if that fails it. Even a warning does.
sanitize() {
	local report faults
	# Some tests make calls fail on purpose, so only faults in kernels count.
	if report=$(cd "$2" && compute-sanitizer --tool "$1" --report-api-errors no --print-limit 0 \
		"$(binary "$2")" -test.short -test.run "$3" -test.timeout 8m 2>&1); then
		# Racecheck finds hazards in cuBLASLt's nvjet kernels, and crashes if it is told to leave them out.
		faults=$(grep '^========= [^ ]' <<<"$report" | grep -cvE 'COMPUTE-SANITIZER|SUMMARY: |Race reported .* nvjet_')
		if [[ $faults == 0 && $report == *$'\nPASS\n'*'SUMMARY: '* && $report != *'no tests to run'* ]]; then
			printf 'clean after %ss: %.100s\n' "$SECONDS" "$*"
			return
		fi
	fi
	printf 'FAILED: %s\n%s\n' "$*" "$report"
	return 1
}

run() {
	local failed=0 package tool pattern
	for package in "${packages[@]}"; do
		echo "== $package"
		(cd "$package" && "$(binary "$package")" -test.timeout 3m) || failed=1
	done
	export root && export -f binary sanitize
	for tool in racecheck memcheck; do
		for package in kernels kernels/cuda; do # the others run no further kernels
			parts "$package" | while read -r pattern; do printf '%s\n' "$tool" "$package" "$pattern"; done
		done
	done | xargs -d '\n' -P "$(($(nproc) < 16 ? $(nproc) : 16))" -n 3 bash -c 'sanitize "$@"' sanitize || failed=1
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
