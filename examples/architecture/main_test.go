// These tests use minigpt's internal packages, so a copy of the example needs only main.go.
package main

import (
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/minigpt-go/minigpt"
	"github.com/minigpt-go/minigpt/internal/testkit/definition"
	"github.com/minigpt-go/minigpt/internal/testkit/testmodel"
	"github.com/minigpt-go/minigpt/model"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"gated": main}) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var registerOnce = sync.OnceValue(register)

func TestGradientsAndTheCache(t *testing.T) {
	check(t, registerOnce())
	definition.Check(t, model.Config{Architecture: "gated", Width: 16, Layers: 2, Heads: 4, KVHeads: 2, MLPWidth: 24, Bias: true})
}

func TestCommandLine(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata", RequireExplicitExec: true, Setup: func(env *testscript.Env) error {
		return os.WriteFile(filepath.Join(env.WorkDir, "text.txt"), []byte(strings.Repeat("the cat sees a bird, and the dog likes fish.\n", 300)), 0o666)
	}})
}

func TestServing(t *testing.T) {
	check(t, registerOnce())
	dir := t.TempDir()
	made, err := model.New(testmodel.Config("gated", testmodel.FirstPiece, 32), 1)
	check(t, err)
	check(t, made.Save(dir))
	check(t, testmodel.WriteTokenizer(dir))
	m, err := minigpt.Open(t.Context(), dir, minigpt.Options{})
	check(t, err)
	defer m.Close()
	reply := httptest.NewRecorder()
	m.Handler("").ServeHTTP(reply, httptest.NewRequest("POST", "http://127.0.0.1/v1/completions", strings.NewReader(`{"prompt": "a", "max_tokens": 3, "temperature": 0}`)))
	if !strings.Contains(reply.Body.String(), `"completion_tokens":3`) {
		t.Errorf("got %d: %s", reply.Code, reply.Body)
	}
}
