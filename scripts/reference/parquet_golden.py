"""Write the Parquet files that internal/text/corpus is tested against, and their text as JSON Lines.

Usage: python scripts/reference/parquet_golden.py internal/text/corpus/testdata
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]

ROWS = 600
FORMS: dict[str, dict[str, Any]] = {
    # A dictionary that overflows part of the way, as in most published data sets.
    "snappy": {"dictionary_pagesize_limit": 1024, "data_page_size": 512, "write_batch_size": 32},
    "zstd-v2": {"compression": "zstd", "data_page_version": "2.0", "row_group_size": 250, "write_page_index": True},
    "gzip-plain": {"compression": "gzip", "use_dictionary": False, "write_page_checksum": True},
    "delta": {"compression": "zstd", "use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}},
}


def write_conversations(folder: Path) -> None:
    pairs = [(f"say {row}", "café " * (1 + row % 3)) for row in range(300)]
    messages = [{"messages": [{"role": "user", "content": a}, {"role": "assistant", "content": b}]} for a, b in pairs]
    # None in every row makes a column of the null type.
    tables: dict[str, list[Any]] = {
        "messages": [row | {"unused": None} for row in messages],
        "sharegpt": [
            {"conversations": [{"from": "human", "value": a, "weight": None}, {"from": "gpt", "value": b}]}
            for a, b in pairs
        ],
        "alpaca": [{"Instruction": a, "input": None, "output": b} for a, b in pairs],
    }
    for name, rows in tables.items():
        options = {"row_group_size": 200, "data_page_size": 256, "write_batch_size": 7, "use_dictionary": False}
        table = pa.Table.from_pylist(rows)
        pq.write_table(table, folder / f"{name}.parquet", store_schema=False, write_statistics=False, **options)
    (folder / "chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in messages))


def write_tool_calls(folder: Path) -> None:
    """Each row lacks keys that the other has, and none are in alphabetical order."""
    rows = []
    calls: dict[str, Any] = {"weather": {"zone": "<é>", "days": [1, 2]}, "add": {"y": 1.5, "x": {"b": True}}}
    for name, arguments in calls.items():
        properties = {key: {"type": "string", "description": "?"} for key in arguments}
        function = {"name": name, "parameters": {"type": "object", "properties": properties}}
        call = {"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}}
        messages = [
            {"role": "user", "content": "Go."},
            {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": "1"},
        ]
        rows.append({"messages": messages, "tools": [{"type": "function", "function": function}]})
    pq.write_table(pa.Table.from_pylist(rows), folder / "tools.parquet", store_schema=False, write_statistics=False)
    (folder / "tools.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def main(folder: Path) -> None:
    draw = random.Random(1)
    words = ["the", "café", "日本", "🙂", "line\r\n", "end."]
    texts = [None if draw.random() < 0.1 else " ".join(draw.choices(words, k=draw.randrange(5))) for _ in range(ROWS)]
    table = pa.table(
        {
            "meta": [{"text": "nested", "score": 1}] * ROWS,
            "tags": [["a", "b"]] * ROWS,
            "id": [row % 2 for row in range(ROWS)],
            "text": texts,
            "title": pa.array([f"t{row % 3}" for row in range(ROWS)], pa.large_string()),
            "image": [b"\x89PNG"] * ROWS,
        }
    )
    folder.mkdir(exist_ok=True)
    write_conversations(folder)
    write_tool_calls(folder)
    for name, options in FORMS.items():
        pq.write_table(table, folder / f"{name}.parquet", store_schema=False, write_statistics=False, **options)
    pq.write_table(table.select(["text"]).slice(0, 0), folder / "empty.parquet", store_schema=False)
    lines = (json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
    (folder / "rows.jsonl").write_bytes("".join(lines).encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
