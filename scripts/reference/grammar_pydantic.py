"""Writes schemas as Pydantic does, each with a document that it serialised.

python scripts/reference/grammar_pydantic.py > internal/text/grammar/testdata/pydantic.jsonl
"""

import datetime
import enum
import ipaddress
import json
import uuid
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import UUID4, AnyUrl, BaseModel, ConfigDict, Field, TypeAdapter


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Address(BaseModel):
    """A postal address."""

    model_config = ConfigDict(extra="forbid")
    street: str = Field(description="Street and number", examples=["1 High St"])
    city: str = Field(min_length=1, max_length=60)
    postcode: str | None = Field(default=None, pattern=r"^\d{5}(-\d{4})?$")


class Person(BaseModel):
    name: str
    age: int = Field(ge=0, lt=150)
    colour: Colour = Colour.RED
    addresses: list[Address] = Field(max_length=3)
    biography: str = Field(default="", max_length=500)
    confidence: float = Field(gt=0, le=1)


class Tree(BaseModel):
    label: str
    children: list["Tree"] = []


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    good: bool = True


class Point(NamedTuple):
    x: float
    y: float


class Step(BaseModel):
    explanation: str
    output: str


class Solution(BaseModel):
    steps: list[Step]
    final_answer: str


HOME = Address(street='12 "Old" Mill Road', city="Zürich", postcode="80001")
STORY = (
    "She studied mathematics in London, and later wrote the first published program for a machine that was never built."
)
STEPS = [
    Step(explanation="Subtract 7 from both sides to leave the term with the unknown alone.", output="8x = -30"),
    Step(explanation="Divide both sides by 8, and reduce the fraction to its lowest terms.", output="x = -15/4"),
]
CASES: list[tuple[Any, Any]] = [
    (Address, HOME),
    (Person, Person(name="Ada Lovelace", age=36, addresses=[HOME, HOME], biography=STORY, confidence=0.93)),
    (Solution, Solution(steps=STEPS, final_answer="x = -3.75")),
    (Tree, Tree(label="root", children=[Tree(label="左"), Tree(label="right", children=[Tree(label="🍃")])])),
    (list[Annotated[Cat | Dog, Field(discriminator="kind")]], [Cat(), Dog()]),
    (Cat | Dog | None, Dog()),
    (Point, Point(1.5, -2e-7)),
    (tuple[int, str, bool], (1, "a\n", False)),
    (tuple[int, ...], (1, 2, 3)),
    (dict[str, list[float]], {"a": [1.0, 1e22], "b": []}),
    (dict[Colour, int], {Colour.GREEN: 1}),
    (dict[str, Any], {"a": [None, {"b": 1}]}),
    (Literal["a", 1, True, None], 1),
    (Annotated[float, Field(gt=-273.15, lt=1e6)], -40.25),
    (datetime.datetime, datetime.datetime(2024, 2, 29, 12, 30, 1, 5, datetime.UTC)),
    (datetime.date, datetime.date(1815, 12, 10)),
    (datetime.time, datetime.time(23, 59, tzinfo=datetime.UTC)),
    (datetime.timedelta, datetime.timedelta(days=3, hours=4, minutes=5)),
    (uuid.UUID, uuid.UUID(int=2**100)),
    (UUID4, uuid.UUID(int=2**100, version=4)),
    (ipaddress.IPv4Address, ipaddress.IPv4Address("192.0.2.1")),
    (ipaddress.IPv6Address, ipaddress.IPv6Address("2001:db8::1")),
    (AnyUrl, AnyUrl("https://example.com/a?b=c#d")),
]


def main() -> None:
    for annotation, example in CASES:
        adapter = TypeAdapter(annotation)
        print(json.dumps({"schema": adapter.json_schema(), "document": adapter.dump_json(example).decode()}))


if __name__ == "__main__":
    main()
