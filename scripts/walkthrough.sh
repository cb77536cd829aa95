#!/usr/bin/env bash
# Goes from raw text to a pretrained model, a chat tune, an export and the server, in a new
# folder. docs/walkthrough.md explains each step. It needs Go and curl, and downloads nothing.
#
# Usage: [MINIGPT=binary] [PACKAGES=pattern] [STEPS=n] [CHAT_STEPS=n] scripts/walkthrough.sh DIR
set -euo pipefail
if (($# != 1)); then
	echo "usage: $0 DIR" >&2
	exit 2
fi
if [[ -e $1 ]]; then
	echo "$1 exists already; name a new folder" >&2
	exit 1
fi
minigpt=${MINIGPT:-minigpt}
for program in "$minigpt" go curl; do
	if ! command -v "$program" >/dev/null; then
		echo "$program is not installed; see docs/walkthrough.md" >&2
		exit 1
	fi
done
[[ $minigpt != */* || $minigpt == /* ]] || minigpt=$PWD/$minigpt
mkdir -p -- "$1"
cd -- "$1"
stage() { printf '\n== %s (at %ds)\n' "$1" "$SECONDS" >&2; }

stage "Write the manual of Go's standard library, and questions about it"
go list -f '{{if .Doc}}{{.ImportPath}} {{printf "%q" .Doc}}{{end}}' "${PACKAGES:-std}" | grep -Ev '^[^ ]*(internal|vendor)' >packages.txt
questions=("What is %s?" "What does %s do?" "Tell me about %s." "Describe %s.")
count=0
while read -r package summary; do
	go doc -all "$package" >>manual.txt
	for i in "${!questions[@]}"; do
		# One wording of every other package's question is held out.
		file=chats.jsonl
		((count % 8 != 2 * i)) || file=held-out.jsonl
		printf '{"instruction": "%s", "output": %s}\n' "${questions[i]/\%s/$package}" "$summary" >>"$file"
	done
	count=$((count + 1))
done <packages.txt

stage "Pretrain"
"$minigpt" train --data manual.txt --steps "${STEPS:-2000}" --out runs/base

stage "Tune it to chat"
"$minigpt" train --init runs/base --data chats.jsonl --val-data held-out.jsonl --steps "${CHAT_STEPS:-2500}" --batch-size 16 --out runs/chat
"$minigpt" runs

stage "Export"
"$minigpt" export -m runs/chat --weights int8 --out chat.gguf

stage "Serve, and ask the first three held-out questions"
: >server.log
env -u MINIGPT_API_KEY "$minigpt" serve -m chat.gguf --port 0 2>server.log &
server=$!
trap 'kill "$server" 2>/dev/null || true' EXIT
until url=$(grep -Eom1 'http://127\.0\.0\.1:[0-9]+' server.log); do
	if ! kill -0 "$server" 2>/dev/null; then
		cat server.log >&2
		exit 1
	fi
	sleep 0.1
done
head -n 3 held-out.jsonl | cut -d '"' -f 4 | while read -r question; do
	echo "$question"
	curl --silent --show-error --fail --noproxy '*' "$url/v1/chat/completions" \
		-d '{"messages": [{"role": "user", "content": "'"$question"'"}], "temperature": 0, "max_tokens": 80}'
done
kill "$server"
wait "$server"
stage "Done"
