// Package hubtest serves one model on loopback as the Hugging Face hub does: small
// files by a relative redirect, and weights by a redirect to a store on another port.
package hubtest

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// ID is the model that a Hub serves.
const ID = "owner/name"

// A Fault may answer a request in the hub's place, and reports whether it did.
type Fault func(http.ResponseWriter, *http.Request) bool

// A Hub is a test's hub and store.
type Hub struct {
	*httptest.Server
	// Cache is the folder in which the environment puts the cache.
	Cache string

	store     *httptest.Server
	mutex     sync.Mutex
	revisions map[string]map[string][]byte
	commits   map[string]string
	blobs     map[string][]byte
	fault     Fault
	requests  []string
	downloads []string
}

// New starts a hub, and points the environment at it and at an empty HF_HOME.
func New(t *testing.T) *Hub {
	h := &Hub{revisions: map[string]map[string][]byte{}, commits: map[string]string{}, blobs: map[string][]byte{}}
	h.Server, h.store = httptest.NewServer(h), httptest.NewServer(h)
	t.Cleanup(h.Close)
	t.Cleanup(h.store.Close)
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") || name == "TRANSFORMERS_OFFLINE" {
			t.Setenv(name, "") // restores it afterwards
			_ = os.Unsetenv(name)
		}
	}
	home := t.TempDir()
	h.Cache = filepath.Join(home, "hub")
	t.Setenv("HF_HOME", home)
	t.Setenv("HF_ENDPOINT", h.URL)
	return h
}

// Publish makes the files a new commit that the revision names, and returns its hash.
func (h *Hub) Publish(revision string, files map[string][]byte) string {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	commit := fmt.Sprintf("%x", sha1.Sum([]byte{byte(len(h.revisions))}))
	h.revisions[commit], h.commits[revision], h.commits[commit] = maps.Clone(files), commit, commit
	for name, contents := range files {
		h.blobs[Etag(name, contents)] = contents
	}
	return commit
}

// ReadFolder gives a folder's files, for Publish.
func ReadFolder(t *testing.T, dir string) map[string][]byte {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	files := map[string][]byte{}
	for _, entry := range entries {
		if files[entry.Name()], err = os.ReadFile(filepath.Join(dir, entry.Name())); err != nil {
			t.Fatal(err)
		}
	}
	return files
}

// Etag is the name of a file's blob.
func Etag(name string, contents []byte) string {
	if isLarge(name) {
		return fmt.Sprintf("%x", sha256.Sum256(contents))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(contents), contents)))
}

func isLarge(name string) bool {
	return strings.HasSuffix(name, ".safetensors") || strings.HasSuffix(name, ".gguf")
}

// SetFault shows each later request to fault first; nil ends that.
func (h *Hub) SetFault(fault Fault) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.fault = fault
}

// Traffic gives the requests since its last call, redirects left out, and the
// sorted names of the files whose contents were asked for.
func (h *Hub) Traffic() (requests, downloads []string) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	requests, downloads, h.requests, h.downloads = h.requests, h.downloads, nil, nil
	slices.Sort(downloads)
	return requests, downloads
}

// IsDownload reports whether a request is for contents, at the end of the redirects.
func IsDownload(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.HasPrefix(r.URL.Path, "/blobs/")
}

func (h *Hub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	etag, isBlob := strings.CutPrefix(r.URL.Path, "/blobs/")
	h.mutex.Lock()
	fault, contents := h.fault, h.blobs[etag]
	if IsDownload(r) {
		h.downloads = append(h.downloads, r.URL.Query().Get("name"))
	} else if !isBlob {
		h.requests = append(h.requests, r.Method+" "+r.URL.Path)
	}
	h.mutex.Unlock()
	switch {
	case fault != nil && fault(w, r):
	case isBlob:
		w.Header().Set("Etag", `"`+etag+`"`)
		w.Header().Set("X-Repo-Commit", r.URL.Query().Get("commit"))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(contents))
	case strings.HasPrefix(r.URL.Path, "/api/models/"+ID+"/revision/"):
		h.list(w, path.Base(r.URL.Path))
	default:
		h.resolve(w, r)
	}
}

func (h *Hub) list(w http.ResponseWriter, revision string) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	var files []map[string]string
	for name := range h.revisions[h.commits[revision]] {
		files = append(files, map[string]string{"rfilename": name})
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"sha": h.commits[revision], "siblings": files})
}

func (h *Hub) resolve(w http.ResponseWriter, r *http.Request) {
	refuse := func(status int, code string) {
		w.Header().Set("X-Error-Code", code)
		w.WriteHeader(status)
	}
	rest, known := strings.CutPrefix(r.URL.EscapedPath(), "/"+ID+"/resolve/")
	if !known {
		refuse(http.StatusUnauthorized, "RepoNotFound")
		return
	}
	revision, name, _ := strings.Cut(rest, "/")
	revision, _ = url.PathUnescape(revision)
	name, _ = url.PathUnescape(name)
	h.mutex.Lock()
	commit := h.commits[revision]
	contents, present := h.revisions[commit][name]
	h.mutex.Unlock()
	if commit == "" {
		refuse(http.StatusNotFound, "RevisionNotFound")
		return
	}
	w.Header().Set("X-Repo-Commit", commit)
	if !present {
		refuse(http.StatusNotFound, "EntryNotFound")
		return
	}
	etag := Etag(name, contents)
	w.Header().Set("X-Linked-Etag", `"`+etag+`"`)
	location := "/blobs/" + etag + "?" + url.Values{"name": {name}, "commit": {commit}}.Encode()
	if isLarge(name) {
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(contents)))
		location = h.store.URL + location
	}
	http.Redirect(w, r, location, http.StatusFound)
}
