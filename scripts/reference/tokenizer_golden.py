"""Write internal/text/bpe/testdata/golden.json: small tokenizers, and the ids that `tokenizers` gives with them.

One tiny vocabulary is set in the pipelines of the published models, and in others that use the remaining features.

Usage: python scripts/reference/tokenizer_golden.py
"""

import json
import re
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CASED = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'ll)?"
    r"|\d{1,2}|^ +|[\p{P}\p{S}]+$|\s+(?!\S)"
)
TEXTS = [
    "",
    "the cat  sat   on\tthe mat \n\n  and\r\nthe rat  ",
    "we'll WE'LL it's IT'S it'\u017ft they're 'rx I'd've ''s",
    "a \u00a0b\u2003\u2003c\u0085d\x1c e\u200b\ufeff\u180e f",
    "1234567 12 x3.14 \u0663\u0664\u00bd\u2167 1\U00011de01",
    "cafe\u0301 \u212b \u1100\u1161\u11a8 a\u0301\u0323 a\u1df6\u0323 \U00011935\U00011930 \U00010041\u0301",
    "a" + "\u0301" * 33 + "\u0323",
    "camelCaseHTTP func(x) {\n\treturn x!=1;\n}\n",
    "the\u1c89the the\U000105c0the the\U000323b0the \u4e2d\u6587 \U0001f999\u200d!",
    "<s>the</s> <s <s><s>x<tool>the<tool",
    "a  <l>  b  <r>  c <r> <l> <w> a<w> <w>_ \u00e9<w>.<w>",
    "<a><a>b<a>bc <e\u0301> <\u00e9> <n<s>>",
    " whole wholes",
    "the" * 30 + " " + "a" * 70,
]


def byte_level(*, use_regex: bool) -> Any:
    return pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)


def split_by(*steps: Any) -> Any:
    return pre_tokenizers.Sequence([*steps, byte_level(use_regex=False)])


def isolate(pattern: str) -> Any:
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def train() -> dict[str, Any]:
    """Merges are learned across every boundary, so that a wrong cut changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = byte_level(use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    pairs = [text[i : i + 2] for text in TEXTS for i in range(len(text))]
    trainer = trainers.BpeTrainer(vocab_size=560, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([*pairs, *["the"] * 5, *["aaaa"] * 5], trainer)
    model: dict[str, Any] = json.loads(tokenizer.to_str())["model"]
    model["vocab"]["\u0120whole"] = len(model["vocab"])  # only ignore_merges reaches it
    return model


def variants(model: dict[str, Any]) -> dict[str, Any]:
    def make(pre_tokenizer: Any, *, ignore_merges: bool = False, nfc: bool = False) -> Any:
        merges = [tuple(merge) for merge in model["merges"]]
        tokenizer = Tokenizer(models.BPE(model["vocab"], merges, ignore_merges=ignore_merges))
        tokenizer.pre_tokenizer = pre_tokenizer
        tokenizer.decoder = decoders.ByteLevel()
        if nfc:
            tokenizer.normalizer = normalizers.NFC()
        tokenizer.add_special_tokens(["<s>", "</s>"])
        return tokenizer

    llama = make(split_by(isolate(LLAMA3)), ignore_merges=True)
    template = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", llama.token_to_id("<s>"))])
    llama.post_processor = processors.Sequence([processors.ByteLevel(), template])
    flags = make(byte_level(use_regex=True), nfc=True)
    flags.add_tokens(
        [
            AddedToken("<tool>", normalized=False),
            AddedToken("<l>", lstrip=True),
            AddedToken("<r>", rstrip=True, special=True),
            AddedToken("<w>", single_word=True),
            AddedToken("<a>"),
            AddedToken("<a>bc"),
            AddedToken("<e\u0301>", normalized=True),
            AddedToken("<n<s>>", normalized=True),
        ]
    )
    return {
        "gpt2": make(byte_level(use_regex=True)),
        "llama3": llama,
        "qwen2": make(split_by(isolate(LLAMA3.replace("{1,3}", ""))), nfc=True),
        "smollm2": make(
            pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), byte_level(use_regex=True)])
        ),
        "inverted": make(split_by(pre_tokenizers.Split(Regex(LLAMA3), "removed", invert=True))),
        "general": make(split_by(isolate(CASED))),
        "chained": make(split_by(pre_tokenizers.Split(".", "isolated"), pre_tokenizers.Digits())),
        "unsplit": make(byte_level(use_regex=False)),
        "flags": flags,
    }


def describe(tokenizer: Any) -> dict[str, Any]:
    file = json.loads(tokenizer.to_str())
    del file["model"]["vocab"], file["model"]["merges"]
    ids = [tokenizer.encode(text, add_special_tokens=False).ids for text in TEXTS]
    prompt = tokenizer.encode(TEXTS[1]).ids
    tokenizer.encode_special_tokens = True
    plain = {i: tokenizer.encode(text, add_special_tokens=False).ids for i, text in enumerate(TEXTS)}
    return {"file": file, "ids": ids, "prompt": prompt, "plain": {i: p for i, p in plain.items() if p != ids[i]}}


def main() -> None:
    model = train()
    golden = {"texts": TEXTS, "vocab": model["vocab"], "merges": model["merges"]}
    golden["variants"] = {name: describe(tokenizer) for name, tokenizer in variants(model).items()}
    text = re.sub(r'("(?:vocab|merges|file|ids|prompt)":)', r"\n\1", json.dumps(golden, separators=(",", ":")))
    folder = Path(__file__).resolve().parents[2] / "internal/text/bpe/testdata"
    folder.mkdir(exist_ok=True)
    (folder / "golden.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
