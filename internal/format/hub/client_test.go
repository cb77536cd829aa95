package hub

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minigpt-go/minigpt/internal/format/hub/hubtest"
)

const config, weights, optional = "config.json", "model.safetensors", "optional.json"

type fixture struct {
	*testing.T
	*hubtest.Hub
	client *Client
	files  map[string][]byte
	commit string
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, Hub: hubtest.New(t), files: map[string][]byte{config: []byte("{}\n"), weights: make([]byte, 100_000)}}
	_, _ = rand.NewChaCha8([32]byte{}).Read(f.files[weights])
	const header = `{"a":{"dtype":"U8","shape":[99900],"data_offsets":[0,99900]}}`
	copy(f.files[weights], fmt.Appendf(binary.LittleEndian.AppendUint64(nil, 92), "%-92s", header))
	f.commit = f.Publish("main", f.files)
	f.configure()
	return f
}

// configure makes the client anew, after setting pairs of variable and value.
func (f *fixture) configure(pairs ...string) {
	for pair := range slices.Chunk(pairs, 2) {
		f.Setenv(pair[0], pair[1])
	}
	var err error
	f.client, err = FromEnvironment()
	f.check(err)
	f.client.firstBackoff = time.Millisecond
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) fetch(ctx context.Context, name string) (string, error) {
	id, err := ParseID(name)
	if err != nil {
		return "", err
	}
	return f.client.Fetch(ctx, id, func(s *Snapshot) error {
		if err := s.Get(ctx, config, weights, optional); err != nil || s.Has(weights) {
			return err
		}
		return s.Missing(weights, "advice")
	})
}

// mustFetch checks that the folder holds f.files.
func (f *fixture) mustFetch(name string) string {
	f.Helper()
	dir, err := f.fetch(f.Context(), name)
	f.check(err)
	for name, want := range f.files {
		if got, err := os.ReadFile(filepath.Join(dir, name)); !bytes.Equal(got, want) {
			f.Fatalf("%s has the wrong contents (%v)", name, err)
		}
	}
	return dir
}

func (f *fixture) mustFail(name, want string, kinds ...error) {
	f.Helper()
	_, err := f.fetch(f.Context(), name)
	if err == nil || !strings.Contains(err.Error(), want) {
		f.Fatalf("got %v, want an error with %q", err, want)
	}
	for _, kind := range kinds {
		if kind != nil && !errors.Is(err, kind) {
			f.Errorf("%v is not %v", err, kind)
		}
	}
}

func (f *fixture) wantTraffic(requests int, downloads ...string) {
	f.Helper()
	if got, files := f.Traffic(); len(got) != requests || !slices.Equal(files, downloads) {
		f.Fatalf("got the requests %q and downloads %q, want %d and %q", got, files, requests, downloads)
	}
}

func (f *fixture) path(parts ...string) string {
	return filepath.Join(f.Cache, "models--owner--name", filepath.Join(parts...))
}

func (f *fixture) blob(name string) string { return f.path("blobs", hubtest.Etag(name, f.files[name])) }

// answer is a fault that answers everything with a status and pairs of header and value.
func answer(status int, headers ...string) hubtest.Fault {
	return func(w http.ResponseWriter, _ *http.Request) bool {
		for pair := range slices.Chunk(headers, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(status)
		return true
	}
}

func TestParseID(t *testing.T) {
	for text, want := range map[string]ID{"a/b": {"a", "b", "main", ""}, "Q-1/q2.5_x@refs/pr/1": {"Q-1", "q2.5_x", "refs/pr/1", ""}, "a/b@v1:Q8_0": {"a", "b", "v1", "Q8_0"}} {
		if got, err := ParseID(text); got != want || got.String() != text {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "a", "./a", "../a", "/a/b", "a/b/", "a/b/c", "~/a", "a/b--c", "a/b..c", "a/é", "a/b@",
		"a/b@..", "a/b@.", "a/b@x/../../y", "a/b@/x", `a/b@..\x`, "a/b@x\n"} {
		if id, err := ParseID(text); err == nil {
			t.Errorf("%q gives %v", text, id)
		}
	}
}

func TestCacheLocation(t *testing.T) {
	f := newFixture(t)
	f.configure("HOME", "home", "USERPROFILE", "home", "HF_HOME", "", "PLACE", "place")
	for _, step := range [][3]string{ // each overrides those before
		{"XDG_CACHE_HOME", "", "home/.cache/huggingface/hub"},
		{"XDG_CACHE_HOME", "xdg", "xdg/huggingface/hub"},
		{"HF_HOME", "~/hf", "home/hf/hub"},
		{"HUGGINGFACE_HUB_CACHE", "old", "old"},
		{"HF_HUB_CACHE", "$PLACE/$MINIGPT_UNSET", "place/$MINIGPT_UNSET"},
	} {
		if f.configure(step[0], step[1]); filepath.ToSlash(f.client.cacheDir) != step[2] {
			t.Errorf("%q gives %s", step, f.client.cacheDir)
		}
	}
}

func TestTokenGoesOnlyToTheHub(t *testing.T) {
	f := newFixture(t)
	f.check(os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("filed\r\n"), 0o600))
	for _, step := range [][3]string{
		{"HF_TOKEN", "", "Bearer filed"}, {"HF_TOKEN", " set ", "Bearer set"}, {"HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes", ""},
	} {
		var elsewhere atomic.Bool
		f.SetFault(func(_ http.ResponseWriter, r *http.Request) bool {
			want := step[2]
			if "http://"+r.Host != f.URL {
				want = ""
				elsewhere.Store(true)
			}
			if got := r.Header.Get("Authorization"); got != want {
				t.Errorf("%s%s got %q, want %q", r.Host, r.URL, got, want)
			}
			return false
		})
		f.configure(step[0], step[1], "HF_HUB_CACHE", t.TempDir())
		if f.mustFetch(hubtest.ID); !elsewhere.Load() {
			t.Error("no request went to another port")
		}
	}
}

func TestCachedModelCostsOneRequest(t *testing.T) {
	f := newFixture(t)
	if dir := f.mustFetch(hubtest.ID); dir != f.path("snapshots", f.commit) {
		t.Errorf("the folder is %s", dir)
	}
	f.wantTraffic(6, config, weights)
	f.mustFetch(hubtest.ID)
	f.wantTraffic(1)
	f.mustFetch(hubtest.ID + "@" + f.commit)
	f.wantTraffic(0)
	f.configure("HF_HUB_OFFLINE", "true")
	f.mustFetch(hubtest.ID)
	f.mustFail("owner/other", "unset HF_HUB_OFFLINE")
	f.check(os.Remove(f.path("snapshots", f.commit, weights)))
	f.mustFail(hubtest.ID, "model.safetensors of owner/name is not in the cache")
	f.wantTraffic(0)
}

func TestNewCommitReusesBlobs(t *testing.T) {
	f := newFixture(t)
	f.mustFetch(hubtest.ID)
	f.Traffic()
	f.files[config] = []byte("[]")
	commit := f.Publish("refs/pr/1", f.files)
	f.mustFetch(hubtest.ID + "@refs/pr/1")
	f.wantTraffic(5, config)
	if got, err := os.ReadFile(f.path("refs", "refs", "pr", "1")); string(got) != commit {
		t.Errorf("the ref holds %q, %v", got, err)
	}
}

func TestFilesComeFromOneCommit(t *testing.T) {
	f := newFixture(t)
	f.SetFault(func(_ http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, "/main/") {
			f.Publish("main", map[string][]byte{config: []byte("newer"), weights: []byte("newer")})
		}
		return false
	})
	f.mustFetch(hubtest.ID)
}

func TestCacheServesWhenTheHubFails(t *testing.T) {
	for name, fail := range map[string]func(*fixture){
		"down":  func(f *fixture) { f.Close() },
		"busy":  func(f *fixture) { f.SetFault(answer(503)) },
		"gated": func(f *fixture) { f.SetFault(answer(401, "X-Error-Code", "GatedRepo")) },
		"silent": func(f *fixture) {
			f.client.answerTimeout = 20 * time.Millisecond
			f.SetFault(func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true })
		},
		"broken update": func(f *fixture) {
			f.Publish("main", map[string][]byte{config: f.files[config], weights: []byte("newer")})
			f.SetFault(func(w http.ResponseWriter, r *http.Request) bool { return hubtest.IsDownload(r) && answer(500)(w, r) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.mustFetch(hubtest.ID)
			f.Traffic()
			fail(f)
			var cause error
			f.client.Stale = func(err error) { cause = err }
			if f.mustFetch(hubtest.ID); cause == nil {
				t.Error("no warning")
			}
			if requests, _ := f.Traffic(); len(requests) > 1 && name != "broken update" {
				t.Errorf("retried in spite of the cache: %q", requests)
			}
			f.configure("HF_HUB_OFFLINE", "1")
			f.mustFetch(hubtest.ID)
		})
	}
}

func TestRefusalsAreExplained(t *testing.T) {
	for _, c := range []struct {
		want, id, token string
		fault           hubtest.Fault
		kind            error
		requests        int
	}{
		{"if it is private", "owner/other", "", nil, fs.ErrNotExist, 1},
		{"has no model", hubtest.ID, "", answer(404), fs.ErrNotExist, 3},
		{`no revision "v2"`, hubtest.ID + "@v2", "", nil, fs.ErrNotExist, 1},
		{"check both names", hubtest.ID + "@v2", "", answer(404), fs.ErrNotExist, 3},
		{"accept its terms", hubtest.ID, "", answer(401, "X-Error-Code", "GatedRepo"), fs.ErrPermission, 1},
		{"your token has no access", hubtest.ID, "t", answer(403, "X-Error-Code", "GatedRepo"), fs.ErrPermission, 1},
		{"does not accept your token", hubtest.ID, "t",
			answer(401, "X-Error-Message", "Invalid credentials in Authorization header"), fs.ErrPermission, 1},
		{"refuses access", hubtest.ID, "", answer(403), fs.ErrPermission, 1},
		{"try again later", hubtest.ID, "", answer(429), nil, maxAttempts},
		{"check HF_ENDPOINT", hubtest.ID, "", answer(200), nil, 1},
		{"302 Found", hubtest.ID, "", answer(302, "Location", "/loop"), nil, maxRedirects},
	} {
		t.Run(c.want, func(t *testing.T) {
			f := newFixture(t)
			f.configure("HF_TOKEN", c.token)
			f.SetFault(c.fault)
			f.mustFail(c.id, c.want, c.kind)
			f.wantTraffic(c.requests)
		})
	}
	f := newFixture(t)
	f.Close()
	f.mustFail(hubtest.ID, "check the network")
}

func TestServerCannotNamePaths(t *testing.T) {
	f := newFixture(t)
	for _, bad := range []string{"", "..", "../../../outside", "a/b", `..\outside`, "x.incomplete"} {
		f.SetFault(answer(200, "X-Repo-Commit", f.commit, "Etag", bad, "Content-Length", "1"))
		f.mustFail(hubtest.ID, "no valid etag")
		f.SetFault(answer(200, "X-Repo-Commit", bad, "Etag", "abc", "Content-Length", "1"))
		f.mustFail(hubtest.ID, "no valid commit")
	}
	f.SetFault(answer(404, "X-Repo-Commit", "../../../outside"))
	f.mustFail(hubtest.ID+"@"+f.commit, "no valid commit")
	f.SetFault(answer(200, "X-Repo-Commit", strings.Repeat("a", 40), "Etag", "abc", "Content-Length", "1"))
	f.mustFail(hubtest.ID+"@"+f.commit, "another commit")
	f.SetFault(answer(302, "X-Repo-Commit", f.commit, "Etag", "abc", "X-Linked-Size", "-5", "Location", "/x"))
	f.mustFail(hubtest.ID, "no valid size")
	if err := (&Snapshot{}).Get(t.Context(), "../outside"); err == nil {
		t.Error("a file's name left the folder")
	}
	if written, _ := os.ReadDir(os.Getenv("HF_HOME")); len(written) > 0 {
		t.Errorf("wrote %v", written)
	}
}

func TestBareNotFoundIsNotRemembered(t *testing.T) {
	f := newFixture(t)
	f.SetFault(func(w http.ResponseWriter, r *http.Request) bool {
		return strings.HasSuffix(r.URL.Path, optional) && answer(404)(w, r)
	})
	f.mustFetch(hubtest.ID)
	f.SetFault(nil)
	if exists(f.path(".no_exist")) {
		t.Error("the absence was recorded")
	}
}
