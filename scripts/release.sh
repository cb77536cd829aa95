#!/usr/bin/env bash
# Writes the release archives and their checksums. It needs Go, tar, sha256sum and, for Windows' zip, Python.
#
# Usage: scripts/release.sh VERSION [FOLDER]    (the folder must be new; the default is bin/release)
#
# TARGETS may list other pairs of system and processor.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
if [[ $# -lt 1 || $# -gt 2 || ! $1 =~ ^v[0-9][0-9A-Za-z.+-]*$ ]]; then
	echo "usage: $0 VERSION [FOLDER], with a version such as v1.2.0" >&2
	exit 2
fi
version=$1 out=${2:-$root/bin/release}
mkdir -p "$(dirname "$out")"
mkdir "$out"
out=$(cd "$out" && pwd)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
cd "$root"
export CGO_ENABLED=0

mkdir -p "$stage/common/completions"
cp -R README.md LICENSE docs "$stage/common"
go build -trimpath -o "$stage/minigpt" ./cmd/minigpt
for pair in bash:minigpt.bash zsh:_minigpt fish:minigpt.fish powershell:minigpt.ps1; do
	"$stage/minigpt" completion "${pair%:*}" >"$stage/common/completions/${pair#*:}"
done

# notices prints the licences of Go and of the modules that are linked in.
notices() {
	{
		echo "Go $(go env GOROOT)"
		go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/minigpt | sort -u
	} | while read -r module dir; do
		printf '\n== %s\n\n' "$module"
		find "$dir/" -maxdepth 1 -type f \( -iname '*licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) -exec cat {} +
	done
}

for target in ${TARGETS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64}; do
	export GOOS=${target%/*} GOARCH=${target#*/}
	name=minigpt-$version-$GOOS-$GOARCH
	cp -R "$stage/common" "$stage/$name"
	go build -trimpath -ldflags "-s -X $(go list -m)/cli.releaseVersion=$version" -o "$stage/$name/" ./cmd/minigpt
	notices >"$stage/$name/NOTICES"
	if [[ $GOOS == windows ]]; then
		python3 -m zipfile -c "$out/$name.zip" "$stage/$name"
	else
		tar -C "$stage" -czf "$out/$name.tar.gz" "$name"
	fi
done
cd "$out"
sha256sum minigpt-* | tee SHA256SUMS
