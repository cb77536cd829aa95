package server

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

const completions, chats = "/v1/completions", "/v1/chat/completions"

func withPrompt(fields string) string { return `{"prompt": "a", ` + fields + `}` }

func withMessages(fields string) string {
	return `{"messages": [{"role": "user", "content": "a"}], ` + fields + `}`
}

func listOf(item string, count int) string {
	return "[" + strings.Repeat(item+",", count-1) + item + "]"
}

// badRequests each get a 400 that names param.
var badRequests = []struct{ path, body, param string }{
	{completions, `{"prompt": "a"} x`, ""},
	{completions, `null`, ""},
	{completions, `[]`, ""},
	{completions, "{\"prompt\": \"\xff\"}", ""},
	{completions, `{"prompt": ` + strings.Repeat("[", 20_000), ""},
	{completions, `{}`, "prompt"},
	{completions, `{"Prompt": "a"}`, "prompt"},
	{completions, `{"prompt": 5}`, "prompt"},
	{completions, `{"prompt": []}`, "prompt"},
	{completions, `{"prompt": [[]]}`, "prompt"},
	{completions, `{"prompt": [1, null]}`, "prompt"},
	{completions, `{"prompt": ["a", null]}`, "prompt"},
	{completions, `{"prompt": [1.5]}`, "prompt"},
	{completions, `{"prompt": [-1]}`, "prompt"},
	{completions, `{"prompt": [264], "echo": true}`, "prompt"},
	{completions, `{"prompt": [4294967297]}`, "prompt"},
	{completions, `{"prompt": ` + listOf(`"a"`, maxChoices+1) + `}`, "prompt"},
	{completions, `{"prompt": ["a", "b"], "n": 128}`, "n"},
	{completions, withPrompt(`"n": 0`), "n"},
	{completions, withPrompt(`"max_tokens": -1`), "max_tokens"},
	{completions, withPrompt(`"max_tokens": 1e99`), "max_tokens"},
	{completions, withPrompt(`"temperature": -1`), "temperature"},
	{completions, withPrompt(`"temperature": "0"`), "temperature"},
	{completions, withPrompt(`"frequency_penalty": 2.5`), "frequency_penalty"},
	{completions, withPrompt(`"seed": 1.5`), "seed"},
	{completions, withPrompt(`"stop": ""`), "stop"},
	{completions, withPrompt(`"stop": [null]`), "stop"},
	{completions, withPrompt(`"stop": ` + listOf(`"a"`, maxStops+1)), "stop"},
	{completions, withPrompt(`"stop": "` + strings.Repeat("a", maxStopBytes+1) + `"`), "stop"},
	{completions, withPrompt(`"logit_bias": {"264": 1}`), "logit_bias"},
	{completions, withPrompt(`"logit_bias": {"a": 1}`), "logit_bias"},
	{completions, withPrompt(`"logit_bias": {"1": 101}`), "logit_bias.1"},
	{completions, withPrompt(`"logprobs": 21`), "logprobs"},
	{completions, withPrompt(`"stream": 1`), "stream"},
	{completions, withPrompt(`"suffix": "b"`), "suffix"},
	{completions, withPrompt(`"best_of": 2`), "best_of"},
	{chats, `{}`, "messages"},
	{chats, `{"messages": []}`, "messages"},
	{chats, `{"messages": "a"}`, "messages"},
	{chats, `{"messages": [null]}`, "messages[0].role"},
	{chats, `{"messages": [{"role": "king", "content": "a"}]}`, "messages"},
	{chats, `{"messages": [{"role": "user"}]}`, "messages[0].content"},
	{chats, `{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}`, "messages[0].content[0].type"},
	{chats, `{"messages": [{"role": "assistant", "tool_calls": [{}]}]}`, "messages[0].tool_calls[0].function"},
	{chats, `{"messages": [{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{"}}]}]}`, "messages[0].tool_calls[0].function.arguments"},
	{chats, `{"messages": [{"role": "user", "content": "a", "reasoning_content": "b"}]}`, "messages"},
	{chats, `{"messages": ` + listOf(`{}`, maxMessages+1) + `}`, "messages"},
	{chats, withMessages(`"top_logprobs": 1`), "top_logprobs"},
	{chats, withMessages(`"tools": [{}]`), "tools[0].function"},
	{chats, withMessages(`"tools": [{"type": "custom"}]`), "tools[0].type"},
	{chats, withMessages(`"tools": [{"function": {"name": "a\"b"}}]`), "tools[0].function.name"},
	{chats, withMessages(`"tools": ` + listOf(`{"function": {"name": "f"}}`, 2)), "tools[1].function.name"},
	{chats, withMessages(`"tools": ` + listOf(`{}`, maxTools+1)), "tools"},
	{chats, withMessages(`"tools": [{"function": {"name": "f", "parameters": []}}]`), "tools[0].function.parameters"},
	{chats, withMessages(`"tools": [{"function": {"name": "f", "strict": true, "parameters": {"type": "array"}}}]`), "tools[0].function.parameters.type"},
	{chats, withMessages(`"tools": [{"function": {"name": "f", "strict": true, "parameters": {"not": {"type": "null"}}}}]`), "tools[0].function.parameters"},
	{chats, withMessages(`"tools": [{"function": {"name": "f", "parameters": {"required": 1}}}], "tool_choice": "required"`), "tools[0].function.parameters"},
	{chats, withMessages(`"tools": [{"function": {"name": "f"}}], "tool_choice": "required", "stop": "a"`), "stop"},
	{chats, withMessages(`"tools": [{"function": {"name": "f"}}], "tool_choice": {"function": {"name": "g"}}`), "tool_choice.function.name"},
	{chats, withMessages(`"tool_choice": "any"`), "tool_choice"},
	{chats, withMessages(`"response_format": {}`), "response_format.type"},
	{chats, withMessages(`"response_format": {"type": "xml"}`), "response_format.type"},
	{chats, withMessages(`"response_format": {"type": "json_object", "schema": {}}`), "response_format.schema"},
	{chats, withMessages(`"response_format": {"type": "json_schema", "json_schema": {}}`), "response_format.json_schema.schema"},
	{chats, withMessages(`"response_format": {"type": "json_object"}, "stop": "}"`), "stop"},
	{completions, withPrompt(`"response_format": {"type": "json_object"}, "ignore_eos": true`), "ignore_eos"},
	{chats, withMessages(`"tool_choice": "required"`), "tool_choice"},
	{chats, withMessages(`"chat_template_kwargs": []`), "chat_template_kwargs"},
	{chats, withMessages(`"chat_template_kwargs": {"messages": []}`), "chat_template_kwargs.messages"},
	{"/tokenize", `{}`, "prompt"},
	{"/detokenize", `{"tokens": [999]}`, "tokens"},
	{"/detokenize", `{"tokens": "a"}`, "tokens"},
}

func TestBadRequests(t *testing.T) {
	r := start(t, setup{})
	for _, c := range badRequests {
		status, text, _ := r.call(c.path, c.body)
		var got struct {
			Error struct{ Message, Param string }
		}
		if err := json.Unmarshal([]byte(text), &got); err != nil || status != 400 || got.Error.Param != c.param || got.Error.Message == "" {
			t.Errorf("%.80s gave %d %s", c.body, status, text)
		}
	}
	r.awaitIdle()
}

func TestOddButGoodRequests(t *testing.T) {
	r := start(t, setup{seeded: true})
	for _, body := range []string{
		"\ufeff" + `{"prompt": ""}`,
		`{"prompt": [263, 1, 263], "echo": true, "logprobs": 20, "max_tokens": 2}`, // 263 has a row but no token
		withPrompt(`"temperature": 1e-44`),
		withPrompt(`"temperature": 1e-37, "logit_bias": {"5": 100, "263": 100}`),
		withPrompt(`"temperature": 1e-300, "top_p": 0, "min_p": 1, "top_k": 2147483647`),
		withPrompt(`"repetition_penalty": 1e-6, "max_tokens": 2147483647`),
		withPrompt(`"seed": 18446744073709551615, "n": 2, "best_of": 2, "stop": [], "suffix": "", "logit_bias": {}, "top_k": -1`),
	} {
		if status, text, _ := r.call(completions, body); status != 200 {
			t.Errorf("%s gave %d %s", body, status, text)
		}
	}
	if status, text, _ := r.call(chats, withMessages(`"tools": [], "tool_choice": "auto", "response_format": { "type": "text" }, "audio": null`)); status != 200 {
		t.Errorf("fields that ask for nothing gave %d %s", status, text)
	}
}

func TestRoutes(t *testing.T) {
	r := start(t, setup{template: "none"})
	for _, c := range []struct {
		path, body string
		status     int
		want       string
	}{
		{"/health", "", 200, `"ok"`},
		{"/tokenize", `{"prompt": "é<|endoftext|>"}`, 200, `"tokens":[195,169,256]`},
		{"/tokenize", `{"content": ""}`, 200, `"tokens":[]`},
		{"/detokenize", `{"tokens": [195, 169, 257]}`, 200, `"content":"éEN"`},
		{"/detokenize", `{"tokens": []}`, 200, `"content":""`},
		{chats, withMessages(`"n": 1`), 400, "use /v1/completions"},
		{completions, "", 405, "use POST"},
		{"/v1/embeddings", "{}", 404, `"not_found"`},
		{completions, withPrompt(`"temperature": 0`), 200, `"usage":{"prompt_tokens":1,"completion_tokens":3,"total_tokens":4`},
	} {
		if status, text, _ := r.call(c.path, c.body); status != c.status || !strings.Contains(text, c.want) {
			t.Errorf("%s %s gave %d %s", c.path, c.body, status, text)
		}
	}
	for _, want := range []string{`minigpt_requests_total{route="other",status="404"} 1`, "minigpt_prompt_tokens_total 1\n", "go_goroutines "} {
		eventually(t, "the metrics have "+want, func() bool { _, text, _ := r.call("/metrics", ""); return strings.Contains(text, want) })
	}
}

func TestAccess(t *testing.T) {
	r := start(t, setup{Config: Config{APIKey: "secret", AllowOrigins: []string{"https://app.example"}}})
	for name, route := range r.handler.routes {
		for _, key := range []string{"", "secret", "Bearer secre", "Bearer secrets", "Basic secret"} {
			status, _, _ := r.do(route.method, name, "", "Authorization", key)
			equal(t, name+" refuses "+key, status == 401, name != "/health")
		}
	}
	for _, c := range []struct {
		header, value string
		status        int
	}{
		{"Host", "localhost:1", 200}, {"Host", "[::1]", 200}, {"Host", "app.example", 200},
		{"Host", "localhost.other.example", 403}, {"Host", "127.0.0.1.other.example:80", 403},
		{"Origin", r.url, 200}, {"Origin", "https://app.example", 200},
		{"Origin", "null", 403}, {"Origin", "http://app.example", 403}, {"Origin", "http://localhost:1", 403},
	} {
		status, _, _ := r.call("/v1/models", "", c.header, c.value, "Authorization", "bearer secret")
		equal(t, c.value, status, c.status)
	}
	status, _, header := r.do(http.MethodOptions, chats, "", "Origin", "https://app.example", "Access-Control-Request-Headers", "authorization")
	equal(t, "preflight", fmt.Sprintln(status, header.Get("Access-Control-Allow-Origin"), header.Get("Access-Control-Allow-Headers")), "204 https://app.example authorization\n")
	for origin, good := range map[string]bool{"*": true, "http://a:1": true, "a.example": false, "http://a/": false, "http://*.a": false, "": false} {
		equal(t, origin, CheckOrigin(origin) == nil, good)
	}
}

func TestLogsHoldNoText(t *testing.T) {
	var log bytes.Buffer
	r := start(t, setup{
		Config:       Config{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))},
		ServeOptions: ServeOptions{Grace: time.Minute},
		template:     `{{ raise_exception(messages[0].content) }}`,
	})
	r.call(completions, `{"prompt": "PRIVATE", "model": "PRIVATE", "echo": true}`, "Authorization", "PRIVATE")
	r.call(chats, `{"messages": [{"role": "user", "content": "PRIVATE"}]}`)
	r.call("/v1/models/PRIVATE?PRIVATE", "")
	r.call("/PRIVATE", "")
	r.stop()
	<-r.stopped
	if text := log.String(); strings.Contains(text, "PRIVATE") || strings.Count(text, "msg=request") != 4 || !strings.Contains(text, "prompt_tokens=7") {
		t.Error(text)
	}
}

func TestMemoryLimits(t *testing.T) {
	r := start(t, setup{endless: true})
	status, text, _ := r.call(completions, withPrompt(`"n": 128, "max_tokens": 100000, "logprobs": 20`))
	equal(t, text, status == 400 && strings.Contains(text, "response_too_large"), true)
	status, text, _ = r.call(chats, withMessages(`"n": 128, "logprobs": true, "top_logprobs": 20`))
	equal(t, text, status, 200)
	r.awaitIdle()

	// With the memory for large bodies and their turn taken, small ones go on.
	a := r.handler.admission
	equal(t, "taken", a.bodies.TryAcquire(allBodyBytes) && a.largeTurns.TryAcquire(1), true)
	status, _, _ = r.call(completions, withPrompt(`"user": "`+strings.Repeat("u", smallBodyBytes)+`"`))
	equal(t, "a large body", status, 429)
	status, _, _ = r.call(completions, withPrompt(`"n": 1`))
	equal(t, "a small body", status, 200)

	must(0, a.requests.Acquire(t.Context(), allRequestBytes))
	status, _, _ = r.call(completions, withPrompt(`"n": 1`))
	equal(t, "with no memory for results", status, 429)
}

func TestSlowClientsMeetTimeouts(t *testing.T) {
	const timeout = 100 * time.Millisecond
	r := start(t, setup{endless: true, Config: Config{Timeout: timeout}, ServeOptions: ServeOptions{HeaderTimeout: timeout}})
	dial := func(text string) net.Conn {
		conn := must(net.Dial("tcp", r.address))
		t.Cleanup(func() { _ = conn.Close() })
		must(0, conn.SetDeadline(time.Now().Add(time.Minute)))
		must(io.WriteString(conn, text))
		return conn
	}
	const header = " HTTP/1.1\r\nHost: localhost\r\nContent-Length: "
	for _, text := range []string{"", "POST /v1/comp", "POST " + completions + header + "9\r\n\r\n{", "GET /health" + header + "9\r\n\r\n", "OPTIONS *" + header + "9\r\n\r\n"} {
		if answer, err := io.ReadAll(dial(text)); err != nil {
			t.Errorf("%q was left open after %q: %v", text, answer, err)
		}
	}

	// A reader that never reads loses its reply, but a reply may take longer than the timeout.
	r = start(t, setup{endless: true, Config: Config{Timeout: 5 * timeout}})
	stream := r.client.Chat.Completions.NewStreaming(t.Context(), greedyChat("z"))
	for began := time.Now(); time.Since(began) < 7*timeout; {
		if !stream.Next() {
			t.Fatalf("a stream that was being read ended: %v", stream.Err())
		}
	}
	must(0, stream.Close())
	r.awaitIdle()
	body := `{"messages": [{"role": "user", "content": "z"}], "stream": true, "logprobs": true, "top_logprobs": 20, "max_tokens": 20000}`
	dial(fmt.Sprint("POST ", chats, header, len(body), "\r\n\r\n", body))
	eventually(t, "it is dropped too", func() bool {
		_, text, _ := r.call("/metrics", "")
		return strings.Contains(text, `status="499"} 2`)
	})
	r.awaitIdle()
}
