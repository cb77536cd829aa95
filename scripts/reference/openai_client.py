"""Try the server through OpenAI's Python client.

TestPythonClient in internal/server starts the servers, and gives their addresses as one JSON object.
fixture_test.go and tools_test.go there say what their models write.
"""

import json
import math
import sys
import time
import unittest
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import openai
from pydantic import BaseModel, Field

CONTEXT = 128
URLS: dict[str, str] = json.loads(sys.argv[1])
CLIENTS: dict[str, Any] = {
    name: openai.OpenAI(base_url=url + "/v1", api_key="key", max_retries=0, timeout=60) for name, url in URLS.items()
}


def complete(prompt: Any, server: str = "scripted", **options: Any) -> Any:
    return CLIENTS[server].completions.create(model="any", prompt=prompt, **{"temperature": 0} | options)


def chat(content: Any, server: str = "scripted", **options: Any) -> Any:
    defaults = {"temperature": 0, "messages": [{"role": "user", "content": content}]}
    return CLIENTS[server].chat.completions.create(model="any", **defaults | options)


def sample(**options: Any) -> str:
    defaults = {"temperature": 1, "seed": 7, "max_tokens": 40}
    return str(chat("hi", "seeded", **defaults | options).choices[0].message.content)


def get(server: str, path: str) -> str:
    with urllib.request.urlopen(URLS[server] + path) as response:
        return str(response.read().decode())


def await_metrics(*lines: str) -> None:
    deadline = time.monotonic() + 60
    while not set(lines) <= set(get("endless", "/metrics").splitlines()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the metrics never showed {lines}")
        time.sleep(0.005)


class ServerTest(unittest.TestCase):
    def refused(self, status: int, code: str, call: Callable[[], Any]) -> Any:
        with self.assertRaises(openai.APIStatusError) as caught:
            call()
        error: Any = caught.exception
        self.assertEqual((error.status_code, error.code), (status, code))
        return error

    def test_greedy_and_defaults(self) -> None:
        self.assertEqual(sample(temperature=0, seed=1), sample(temperature=0, seed=2))
        default = sample(temperature=0.8, top_p=0.95, extra_body={"top_k": 40})
        self.assertEqual(sample(temperature=None, top_p=None, stop=None, n=None), default)
        self.assertEqual(sample(temperature=openai.omit), default)
        self.assertNotEqual(sample(temperature=0), default)

    def test_options(self) -> None:
        for name in ("max_tokens", "max_completion_tokens"):
            limit: dict[str, Any] = {name: 2}
            choice = chat("a", **limit).choices[0]
            self.assertEqual((choice.message.content, choice.finish_reason), ("bc", "length"))
        for stop in ("NDi", ["q", "NDi"]):
            choice = complete("x", stop=stop).choices[0]
            self.assertEqual((choice.text, choice.finish_reason), ("E", "stop"))
        choices = chat("hi", "seeded", temperature=1, seed=7, max_tokens=40, n=3).choices
        self.assertEqual([c.message.content for c in choices], [sample(seed=7 + i) for i in range(3)])
        self.assertEqual(sample(logit_bias={"65": 100}), "A" * 40)
        self.assertEqual(len({sample(), sample(presence_penalty=-2), sample(frequency_penalty=-2)}), 3)
        for narrow in ({"top_k": 1}, {"min_p": 1}):
            self.assertEqual(sample(extra_body=narrow), sample(temperature=0))

    def test_models_and_unknown_fields(self) -> None:
        self.assertEqual([model.id for model in CLIENTS["scripted"].models.list()], ["tiny"])
        self.assertEqual(complete("a", extra_body={"unknown": [1]}).choices[0].text, "bcd")
        self.refused(400, "unsupported_parameter", lambda: complete("a", suffix="b"))

    def test_parts_and_developer(self) -> None:
        parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "a"}]
        reply = chat(None, messages=[{"role": "developer", "content": "D"}, {"role": "user", "content": parts}])
        self.assertEqual(reply.choices[0].message.content, "bcd")
        self.assertEqual(reply.usage.prompt_tokens, len("<system>D<user>one\na"))

    def test_prompt_log_probabilities(self) -> None:
        for prompts in ([list(b"abc"), list(b"qr")], ["abc", "qr"]):
            sure, unsure = complete(prompts, echo=True, logprobs=1, max_tokens=0).choices
            self.assertEqual((sure.text, sure.logprobs.text_offset), ("abc", [0, 1, 2]))
            self.assertIsNone(sure.logprobs.token_logprobs[0])
            self.assertAlmostEqual(sure.logprobs.token_logprobs[2], 0, places=3)
            self.assertEqual(list(sure.logprobs.top_logprobs[2]), ["c"])
            self.assertAlmostEqual(unsure.logprobs.token_logprobs[1], -math.log(264), places=3)
        self.assertEqual(complete(list(b"ab"), echo=True).choices[0].text, "abcd")

    def test_reply_log_probabilities(self) -> None:
        tokens = chat("e", logprobs=True, top_logprobs=2).choices[0].logprobs.content
        self.assertEqual(b"".join(bytes(token.bytes) for token in tokens).decode(), "€!")
        self.assertEqual({len(token.top_logprobs) for token in tokens}, {2})

    def test_streams(self) -> None:
        chunks = list(complete("e", stream=True))
        self.assertEqual([c.choices[0].text for c in chunks if c.choices[0].text], ["€", "!"])
        self.assertEqual([c.choices[0].finish_reason for c in chunks], [None] * (len(chunks) - 1) + ["stop"])
        self.assertEqual({c.usage for c in chunks}, {None})
        request = {"messages": [{"role": "user", "content": "e"}], "model": "any", "logprobs": True, "n": 2}
        with CLIENTS["scripted"].chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
            reply = stream.get_final_completion()
        self.assertEqual([(c.message.content, len(c.logprobs.content)) for c in reply.choices], [("€!", 4)] * 2)
        self.assertEqual((reply.usage.prompt_tokens, reply.usage.completion_tokens), (7, 8))
        request["messages"] = [{"role": "user", "content": "a"}]  # whose first token is a whole character
        with CLIENTS["scripted"].chat.completions.stream(**request) as stream:
            self.assertEqual([len(c.logprobs.content) for c in stream.get_final_completion().choices], [3, 3])
        chunks = chat("hi", "seeded", temperature=1, seed=7, max_tokens=40, stream=True)
        self.assertEqual("".join(c.choices[0].delta.content or "" for c in chunks), sample())

    def test_seeds_among_others(self) -> None:
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(lambda seed: sample(seed=seed), range(8)))
        self.assertEqual(together, [sample(seed=seed) for seed in range(8)])
        self.assertEqual(len(set(together)), 8)

    def test_context(self) -> None:
        self.refused(400, "context_length_exceeded", lambda: complete("z" * (CONTEXT + 1)))
        self.assertEqual(chat("z").choices[0].finish_reason, "length")

    def test_bad_requests(self) -> None:
        self.refused(
            400, "invalid_json", lambda: CLIENTS["scripted"].post("/completions", cast_to=object, content=b"{")
        )
        self.assertEqual(self.refused(400, "invalid_value", lambda: chat("a", top_p=2)).param, "top_p")
        self.refused(413, "body_too_large", lambda: chat("a" * (9 << 20)))

    def test_shared_prefix(self) -> None:
        self.assertLessEqual(chat("p" * 100 + "a").usage.prompt_tokens_details.cached_tokens, len("<user>"))
        self.assertGreaterEqual(chat("p" * 100 + "x").usage.prompt_tokens_details.cached_tokens, 96)

    def test_key_and_web_pages(self) -> None:
        self.refused(401, "invalid_api_key", lambda: chat("a", "guarded"))
        self.assertIn("ok", get("guarded", "/health"))
        page = {"Origin": "https://example.com"}
        self.refused(403, "origin_not_allowed", lambda: chat("a", extra_headers=page))
        self.refused(403, "host_not_allowed", lambda: chat("a", extra_headers={"Host": "example.com"}))
        reply = chat("a", "guarded", extra_headers=page | {"Authorization": "Bearer secret"})
        self.assertEqual(reply.choices[0].message.content, "bcd")

    def test_full_queue_leaving_and_cutting_off(self) -> None:
        first = chat("z", "endless", stream=True)
        with ThreadPoolExecutor(1) as pool:
            second = pool.submit(chat, "a", "endless")
            await_metrics("minigpt_waiting 1")
            error = self.refused(429, "server_busy", lambda: chat("a", "endless"))
            self.assertEqual(error.response.headers["Retry-After"], "1")
            first.close()
            self.assertEqual(second.result().choices[0].message.content, "bcd")
        self.assertRaises(openai.APITimeoutError, chat, "z", "endless", timeout=0.2)
        await_metrics("minigpt_running 0", "minigpt_cache_active_bytes 0")

        stream = chat("z", "endless", stream=True)
        get("endless", "/stop")
        self.assertRaisesRegex(openai.APIError, "shutting down", list, stream)

    def test_shutdown_lets_replies_finish(self) -> None:
        stream = chat("z", "patient", stream=True, max_tokens=1000)
        get("patient", "/stop")
        self.assertEqual("".join(c.choices[0].delta.content or "" for c in stream), "z" * 1000)
        with self.assertRaises(openai.APIConnectionError):
            for _ in range(1000):
                chat("a", "patient")


class Weather(BaseModel):
    """Tells the weather."""

    city: Literal["Oslo", "Zürich"]


class Pet(BaseModel):
    name: str = Field(max_length=4)
    legs: int = Field(ge=0, le=8)


class Owner(BaseModel):
    mood: Literal["glad", "sad"] | None
    pets: list[Pet] = Field(min_length=1, max_length=2)


def ask(content: str, **options: Any) -> dict[str, Any]:
    return {"model": "any", "messages": [{"role": "user", "content": content}], "temperature": 0} | options


class ToolsTest(unittest.TestCase):
    completions = CLIENTS["tools"].chat.completions

    def both(self, **request: Any) -> Any:
        """Return the choice from parse, which stream must agree with."""
        whole = self.completions.parse(**request).choices[0]
        with self.completions.stream(**request) as stream:
            streamed = stream.get_final_completion().choices[0]
        self.assertEqual(self.summary(streamed), self.summary(whole))
        return whole

    @staticmethod
    def summary(choice: Any) -> Any:
        message = choice.message
        calls = [(c.function.name, c.function.parsed_arguments) for c in message.tool_calls or []]
        return message.content, message.parsed, getattr(message, "reasoning_content", None), calls, choice.finish_reason

    def test_pydantic_models(self) -> None:
        owners = [
            self.both(**ask("?", response_format=Owner, temperature=1.5, seed=seed)).message.parsed for seed in range(4)
        ]
        self.assertEqual({type(owner) for owner in owners}, {Owner})
        self.assertGreater(len({owner.model_dump_json() for owner in owners}), 1)
        with self.assertRaises(openai.LengthFinishReasonError):
            self.completions.parse(**ask("?", response_format=Owner, max_tokens=5))

    def test_required_calls(self) -> None:
        tools = [openai.pydantic_function_tool(Weather), openai.pydantic_function_tool(Owner)]
        named = {"type": "function", "function": {"name": "Owner"}}
        for choice, allowed in (("required", (Weather, Owner)), (named, (Owner,))):
            reply = self.both(**ask("?", tools=tools, tool_choice=choice, temperature=1.5, seed=1))
            self.assertEqual((reply.finish_reason, reply.message.content), ("tool_calls", None))
            self.assertIsInstance(reply.message.tool_calls[0].function.parsed_arguments, allowed)

    def test_call_result_and_answer(self) -> None:
        request = ask("2", tools=[openai.pydantic_function_tool(Weather, name="weather")])
        message = self.both(**request).message
        self.assertEqual((message.reasoning_content, message.content), ("Two cities.", "I will look."))
        self.assertEqual([call.function.parsed_arguments.city for call in message.tool_calls], ["Oslo", "Zürich"])
        results = [{"role": "tool", "tool_call_id": call.id, "content": "21"} for call in message.tool_calls]
        request["messages"] += [message, *results]
        answer = self.both(**request)
        self.assertEqual((answer.message.content, answer.finish_reason), ("It is warm.", "stop"))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
