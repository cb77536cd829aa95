#!/usr/bin/env bash
# Copies each example out as a module of its own, as a user would, and runs it.
#
# Usage: scripts/check-examples.sh MODEL    (the folder of SmolLM2-135M-Instruct)
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
model=$(realpath "${1:?name the folder of SmolLM2-135M-Instruct}")
scratch=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$scratch"' EXIT

build() {
	mkdir "$scratch/$1"
	cd "$scratch/$1"
	cp "$root/examples/$1/main.go" "$root/go.sum" .
	go mod init "$1" 2>/dev/null
	go mod edit -require github.com/minigpt-go/minigpt@v0.0.0 -replace "github.com/minigpt-go/minigpt=$root"
	go build -mod=mod -o example .
}

expect() {
	grep -E "$1" output || {
		cat output
		echo "the example in $PWD did not print $1" >&2
		exit 1
	}
}

build architecture
./example >output 2>&1 || true
expect '^Best model: step'

build extract
./example -m "$model" "Ada Lovelace was born in London in 1815." >output
expect 'Name:Ada Lovelace City:London Year:1815'

build service
mkfifo address
./example -m "$model" -address 127.0.0.1:0 >address &
read -r url <address
curl -sS -d 'It broke on the first day.' "$url" >output
expect '^negative$'
curl -sS -d 'I love it, and so do my children.' "$url" >output
expect '^positive$'
