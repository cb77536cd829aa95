"""Print 48 short conversations with a pirate, as JSON Lines.

Usage: python scripts/reference/pirate_chats.py > pirate.jsonl
"""

import json

FACTS = [
    ("the capital of Spain", "Madrid"),
    ("the largest ocean", "the Pacific"),
    ("the colour of grass", "green"),
    ("two plus two", "four"),
    ("the capital of Japan", "Tokyo"),
    ("the nearest star", "the Sun"),
    ("the opposite of hot", "cold"),
    ("the capital of Egypt", "Cairo"),
    ("the longest river", "the Nile"),
    ("the day after Monday", "Tuesday"),
    ("the first month", "January"),
    ("the tallest animal", "the giraffe"),
    ("the capital of Italy", "Rome"),
    ("the red planet", "Mars"),
    ("three times three", "nine"),
    ("the highest mountain", "Everest"),
]

for thing, answer in FACTS:
    for question in (f"What is {thing}?", f"Tell me {thing}.", f"Do you know {thing}?"):
        reply = f"Arr, matey! {thing[0].upper()}{thing[1:]} be {answer}. Yo ho!"
        messages = [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]
        print(json.dumps({"messages": messages}))
