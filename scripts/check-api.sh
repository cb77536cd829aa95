#!/usr/bin/env bash
# Fails if a Go program written against the last release would no longer compile.
#
# Usage: scripts/check-api.sh [--record]    (--record then makes this checkout the release)
set -euo pipefail
cd "$(dirname "$0")/.."
# Go builds the tool once and caches it. Naming the version here keeps it out of go.mod.
apidiff() { go run golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f "$@"; }

broken=$(
	for recorded in api/*.export; do
		package=$(basename "$recorded" .export | tr - /)
		# apidiff succeeds whatever it finds, so its output is the verdict.
		{ apidiff -incompatible "$recorded" "./${package#minigpt}" || echo "- apidiff failed"; } | sed "s|^- |$package: |"
	done
	# What these return is not covered, which apidiff cannot be told.
	for package in kernels/cpu kernels/cuda; do
		grep -Eq '^func New\(\w+ int\) \(\S+, error\)' "$package"/*.go || echo "$package: New: removed or changed"
	done
)
if [[ -n $broken ]]; then
	printf '%s\n' "$broken" "this breaks programs written against the last release; see docs/compatibility.md" >&2
	exit 1
fi

if [[ ${1:-} == --record ]]; then
	for package in minigpt cli configs inference kernels model model/nn tokenizer training; do
		GOFLAGS="$(go env GOFLAGS) -trimpath" apidiff -w "api/${package/\//-}.export" "./${package#minigpt}"
	done
fi
