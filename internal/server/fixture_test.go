package server

import (
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/kernels"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

const (
	testContext = 128
	// endlessContext is so long that a reply of z's outlasts any test.
	endlessContext = 1 << 20
	// The reply continues the last message, since nothing follows that.
	testTemplate = `{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}`
)

// setup describes a server. Its model continues "a" with "bcd", "x" with "ENDing", "e" with
// "€!" byte by byte and "s" with " hi", each followed by EOS, and repeats "z" for ever.
type setup struct {
	Config
	ServeOptions
	engine inference.EngineOptions
	// seeded asks for a random model instead.
	seeded, endless, sentencePiece bool
	// unpadded leaves out the model's four rows that have no token.
	unpadded bool
	// replies, if set, are all that the model knows, in a context that has room for tools. Each
	// follows a prompt that ends with its key, a piece to a token.
	replies map[byte][]string
	// template "none" leaves it out.
	template string
	wrap     func(*running, http.Handler) http.Handler
}

type running struct {
	Config
	t       *testing.T
	device  *kernels.Device
	handler *server
	address string
	url     string
	client  openai.Client
	stop    func()
	stopped chan struct{}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func start(t *testing.T, s setup) *running {
	t.Helper()
	const en, ding, hi, eos = testmodel.FirstPiece, testmodel.FirstPiece + 1, testmodel.FirstPiece + 2, testmodel.EOS
	config := testmodel.Config(model.Llama, 264, testContext)
	if s.unpadded {
		config.VocabularySize = hi + 1
	}
	if s.endless {
		config.ContextLength = endlessContext
	}
	pieces := []string{"EN", "Ding", " hi"}
	var chains [][]int32
	for _, key := range slices.Sorted(maps.Keys(s.replies)) {
		chain := []int32{int32(key)}
		for _, piece := range s.replies[key] {
			chain, pieces = append(chain, int32(testmodel.FirstPiece+len(pieces))), append(pieces, piece)
		}
		chains, config.VocabularySize, config.ContextLength = append(chains, append(chain, eos)), testmodel.FirstPiece+len(pieces)+1, 4096
	}
	if s.seeded {
		s.Model = must(testmodel.Seeded(config, 1))
	} else if chains != nil {
		s.Model = must(testmodel.Scripted(config, chains...))
	} else {
		s.Model = must(testmodel.Scripted(config, []int32{'a', 'b', 'c', 'd', eos}, []int32{'x', en, ding, eos},
			[]int32{'e', 0xe2, 0x82, 0xac, '!', eos}, []int32{'s', hi, eos}, []int32{'z', 'z'}))
	}
	dir, write := t.TempDir(), testmodel.WriteTokenizer
	if s.sentencePiece {
		write = testmodel.WriteSentencePiece
	}
	must(0, write(dir, pieces...))
	if s.template == "" {
		s.template = testTemplate
	}
	if s.template != "none" {
		must(0, os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(s.template), 0o644))
	}
	s.Name, s.Tokenizer = "tiny", must(tokenizer.Open(dir))
	device := must(kernels.Open(kernels.Options{Name: "cpu", Threads: 1}))
	s.Engine = must(inference.NewEngine(s.Model, s.Tokenizer, device, s.engine))

	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	ctx, stop := context.WithCancel(t.Context())
	r := &running{Config: s.Config, t: t, device: device, address: listener.Addr().String(), stop: stop, stopped: make(chan struct{})}
	r.url = "http://" + r.address
	r.client = openai.NewClient(option.WithBaseURL(r.url+"/v1"), option.WithAPIKey("key"), option.WithMaxRetries(0))
	handler := New(s.Config)
	if r.handler = handler.(*server); s.wrap != nil {
		handler = s.wrap(r, handler)
	}
	go func() {
		defer close(r.stopped)
		if err := Serve(ctx, listener, handler, s.ServeOptions); err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() {
		stop()
		<-r.stopped
		s.Engine.Close()
		_ = device.Close()
	})
	return r
}

// call sends a POST, or a GET if there is no body. The headers are names and values in turn.
func (r *running) call(path, body string, headers ...string) (status int, text string, header http.Header) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	return r.do(method, path, body, headers...)
}

func (r *running) do(method, path, body string, headers ...string) (int, string, http.Header) {
	request := must(http.NewRequestWithContext(r.t.Context(), method, r.url+path, strings.NewReader(body)))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error(), nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text), response.Header
}

// eventually waits for what must come; its limit only turns a hang into a failure.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw that %s", what)
		}
	}
}

// awaitIdle waits until no request holds any cache or any share of memory.
func (r *running) awaitIdle() {
	r.t.Helper()
	eventually(r.t, "the engine is idle", func() bool {
		stats := r.Engine.Stats()
		return stats.Running == 0 && stats.Waiting == 0 && stats.ActiveCacheBytes == 0
	})
	a := r.handler.admission
	eventually(r.t, "the requests' memory is free", func() bool { return a.requests.TryAcquire(allRequestBytes) })
	a.requests.Release(allRequestBytes)
	eventually(r.t, "the bodies' memory is free", func() bool { return a.bodies.TryAcquire(allBodyBytes) })
	a.bodies.Release(allBodyBytes)
}
