package bench

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

const maxEventBytes = 1 << 20

type completionClient struct {
	Load
	http      *http.Client
	ignoreEOS bool
}

type statusError struct {
	status  int
	message string
}

func (e *statusError) Error() string {
	return fmt.Sprintf("the server answered %d (%.300s); check --url, --api-key and the size of the load", e.status, e.message)
}

type serverUsage struct {
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
	Details    struct {
		Cached int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

type timedReply struct {
	serverUsage
	// waits are the times before each chunk of text.
	waits []time.Duration
}

func (c *completionClient) send(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+c.APIKey)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%w; start the server, or correct --url", err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	var refusal struct{ Error struct{ Message string } }
	_ = json.NewDecoder(io.LimitReader(response.Body, maxEventBytes)).Decode(&refusal)
	return nil, &statusError{response.StatusCode, cmp.Or(refusal.Error.Message, http.StatusText(response.StatusCode))}
}

// firstModel makes a name up for a server with no list; the completions will show any real fault.
func (c *completionClient) firstModel(ctx context.Context) string {
	var list struct{ Data []struct{ ID string } }
	if body, err := c.send(ctx, http.MethodGet, "/models", nil); err == nil {
		defer body.Close()
		if json.NewDecoder(io.LimitReader(body, maxEventBytes)).Decode(&list) == nil && len(list.Data) > 0 {
			return list.Data[0].ID
		}
	}
	return "default"
}

func (c *completionClient) complete(ctx context.Context, prompt string, tokens int) (reply timedReply, err error) {
	request := map[string]any{
		"model": c.Model, "prompt": prompt, "max_tokens": tokens, "temperature": 0,
		"stream": true, "stream_options": map[string]bool{"include_usage": true},
	}
	if c.ignoreEOS {
		request["ignore_eos"] = true
	}
	encoded, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	last := time.Now()
	body, err := c.send(ctx, http.MethodPost, "/completions", encoded)
	if err != nil {
		return reply, err
	}
	defer body.Close()
	lines, finished := bufio.NewScanner(body), false
	lines.Buffer(nil, maxEventBytes)
	for lines.Scan() {
		data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data:"))
		if data = bytes.TrimSpace(data); !isData || string(data) == "[DONE]" {
			continue
		}
		var chunk struct {
			Choices []map[string]any
			Usage   *serverUsage
			Error   any
		}
		if err := json.Unmarshal(data, &chunk); err != nil || chunk.Error != nil {
			return reply, fmt.Errorf("the server sent %.300s in place of a chunk; see its log", data)
		}
		if chunk.Usage != nil {
			reply.serverUsage = *chunk.Usage
		}
		for _, choice := range chunk.Choices {
			finished = finished || choice["finish_reason"] != nil
			if text, _ := choice["text"].(string); text != "" {
				now := time.Now()
				reply.waits, last = append(reply.waits, now.Sub(last)), now
			}
		}
	}
	if err := lines.Err(); err != nil {
		return reply, fmt.Errorf("a reply broke off (%w); see the server's log", err)
	}
	if !finished {
		return reply, errors.New("a reply ended without a finish_reason; check that --url is a server that streams completions")
	}
	reply.Completion = cmp.Or(reply.Completion, len(reply.waits))
	return reply, nil
}
