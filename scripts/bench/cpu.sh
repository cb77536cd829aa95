#!/usr/bin/env bash
# Reproduces the CPU comparisons in docs/performance.md. Run it on an idle machine, with
# scripts/requirements.txt installed and, for torch.compile, a C++ compiler.
#
# Usage: scripts/bench/cpu.sh MODELS [LLAMA_BENCH BF16_GGUF Q8_GGUF [GGUF...]]
#
# MODELS is the folder that scripts/fetch_models.py fills. The others are llama-bench from
# a native build of llama.cpp, and MODELS/smollm2 converted to bf16 and to Q8_0. Both sides run
# any further GGUF files, such as Q4_0 and Q4_K_M.
# These may be set in the environment:
#   THREADS  default 2
#   WORK     some of: machine train compile generate tokenize (default all; compile adds torch.compile to train)
#   MODEL    a folder to generate with in place of MODELS/smollm2
#   ROUNDS   default 7
#   TOKENS   how many to decode, default 128
#   MINIGPT  a binary to time in place of building one
#   PYTHON   default python3
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
threads=${THREADS:-2} rounds=${ROUNDS:-7} everything="machine train compile generate tokenize"
read -ra work <<<"${WORK:-$everything}"
wants() { [[ " ${work[*]} " == *" $1 "* ]]; }

if [[ $# -ne 1 && $# -lt 4 || $1 == -* ]]; then
  echo "usage: $0 MODELS [LLAMA_BENCH BF16_GGUF Q8_GGUF [GGUF...]]" >&2
  exit 2
fi
models=$1 model=${MODEL:-$1/smollm2}

# A wrong path should not surface after minutes of timing.
missing() {
  echo "$0: there is no $1; $2" >&2
  exit 1
}
for name in "${work[@]}"; do
  [[ " $everything " == *" $name "* ]] || missing "work called $name" "choose from $everything"
done
if wants tokenize; then
  [[ -f $models/gpt2/tokenizer.json ]] || missing "$models/gpt2/tokenizer.json" "run scripts/fetch_models.py $models"
fi
if [[ $# -ge 4 ]]; then
  [[ -f $model/config.json ]] || missing "$model/config.json" "run scripts/fetch_models.py $models"
  command -v "$2" >/dev/null || missing "program $2" "build llama.cpp's llama-bench"
  for gguf in "${@:3}"; do
    [[ -f $gguf ]] || missing "$gguf" "make it with llama.cpp's convert_hf_to_gguf.py"
  done
fi

minigpt=${MINIGPT:-}
if [[ -z $minigpt ]]; then
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  minigpt=$scratch/minigpt
  go build -C "$root" -o "$minigpt" ./cmd/minigpt
fi

section() { printf '\n== %s\n' "$1"; }
compare() { "${PYTHON:-python3}" "$root/scripts/bench/$1" --minigpt "$minigpt" --threads "$threads" "${@:2}"; }

if wants machine; then
  section "This machine"
  "$minigpt" bench --device cpu --threads "$threads"
fi

if wants train || wants compile; then
  section "Training, against PyTorch"
  flags=(--rounds "$rounds")
  if wants compile; then flags+=(--compile); fi
  compare train.py --config nanogpt-cpu "${flags[@]}"
  compare train.py --config nanogpt-gpu --steps 2 "${flags[@]}"
fi

if wants generate; then
  section "Generation, against llama.cpp"
  if [[ $# -ge 4 ]]; then
    compare llama.py --model "$model" --rounds "$rounds" --tokens "${TOKENS:-128}" --llama-bench "$2" --bf16 "$3" --q8 "$4" --same "${@:5}"
  else
    echo "Skipped: give the paths of llama-bench and of the GGUF files after MODELS."
  fi
fi

if wants tokenize; then
  section "Tokenizing, against tiktoken and tokenizers"
  compare tokenizer.py --gpt2 "$models/gpt2"
fi
