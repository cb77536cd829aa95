package server

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minigpt-go/minigpt/inference"
)

// TestSoak sends mixed requests from 64 clients, a fifth of them bad or abandoned, under a cache that is too small.
// MINIGPT_TEST_SOAK sets their number.
func TestSoak(t *testing.T) {
	const clients, rounds = 64, 4
	requests := 512
	if text := os.Getenv("MINIGPT_TEST_SOAK"); text != "" {
		requests = must(strconv.Atoi(text))
	}
	const cacheBytes = 192 << 10
	r := start(t, setup{seeded: true, engine: inference.EngineOptions{Parallel: 24, MaxWaiting: 2 * clients, CacheBytes: cacheBytes}})
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}, Timeout: 2 * time.Minute}
	goroutines := runtime.NumGoroutine()
	var firstHeap uint64
	for round := range rounds {
		var group sync.WaitGroup
		for c := range clients {
			group.Go(func() {
				for i := round*clients + c; i < requests; i += rounds * clients {
					if err := soakRequest(r, client, rand.New(rand.NewPCG(1, uint64(i)))); err != nil {
						t.Errorf("request %d: %v", i, err)
					}
				}
			})
		}
		group.Wait()
		r.awaitIdle()
		client.CloseIdleConnections()
		eventually(t, "the goroutines are as few as before", func() bool { return runtime.NumGoroutine() <= goroutines+1 })
		runtime.GC()
		runtime.GC() // the second empties the pools
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		stats := r.Engine.Stats()
		t.Logf("round %d: heap %d kB, %d goroutines, %+v", round+1, memory.HeapAlloc>>10, runtime.NumGoroutine(), stats)
		if round == 0 {
			firstHeap = memory.HeapAlloc
		}
		if memory.HeapAlloc > firstHeap+1<<20 || stats.CacheBytes > cacheBytes {
			t.Errorf("the heap grew from %d to %d bytes, and the cache has %d", firstHeap, memory.HeapAlloc, stats.CacheBytes)
		}
	}
	_, metrics, _ := r.call("/metrics", "")
	counts := strings.Join(regexp.MustCompile(`(?m)^minigpt_requests_total.*`).FindAllString(metrics, -1), "\n")
	if t.Log(counts); strings.Contains(counts, `status="5`) {
		t.Error("some requests met a fault of the server")
	}
}

func soakRequest(r *running, client *http.Client, random *rand.Rand) error {
	ctx, cancel := context.WithCancel(r.t.Context())
	defer cancel()
	text := strings.Repeat(string(rune('a'+random.IntN(8))), random.IntN(80)) + strconv.Itoa(random.IntN(1000))
	stream := random.IntN(2) == 0
	options := fmt.Sprintf(`"stream": %t, "max_tokens": %d, "n": %d, "seed": %d, "stop": "ab"`, stream, random.IntN(40), 1+random.IntN(5)/4, random.Uint32())
	path, body, want, abandon := completions, fmt.Sprintf(`{"prompt": %q, %s}`, text, options), 200, false
	switch kind := random.IntN(20); {
	case kind < 2:
		bad := badRequests[random.IntN(len(badRequests))]
		path, body, want = bad.path, bad.body, 400
	case kind == 2: // leaves without reading, perhaps in the middle of its body
		conn, err := net.Dial("tcp", r.address)
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", path, len(body)+random.IntN(2), body)
		return err
	case kind == 3:
		body, abandon = fmt.Sprintf(`{"prompt": %q, "stream": true, "ignore_eos": true, "n": 3}`, text), true
	case kind == 4:
		path, stream = "/tokenize", false
	case kind < 8:
		body = fmt.Sprintf(`{"prompt": [%q, "b"], "echo": true, "logprobs": 2, %s}`, text, options)
	case kind < 14:
		path, body = chats, fmt.Sprintf(`{"messages": [{"role": "user", "content": %q}], "presence_penalty": 1, "logprobs": %t, %s}`, text, kind == 8, options)
	}
	response, err := client.Do(must(http.NewRequestWithContext(ctx, http.MethodPost, r.url+path, strings.NewReader(body))))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var answer []byte
	if !abandon {
		answer, err = io.ReadAll(response.Body)
	}
	if response.StatusCode != want || stream && want == 200 && !abandon && !strings.HasSuffix(string(answer), "data: [DONE]\n\n") {
		return fmt.Errorf("%.100s gave %d %.300s", body, response.StatusCode, answer)
	}
	return err
}
