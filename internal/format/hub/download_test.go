package hub

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/minigpt-go/minigpt/internal/format/hub/hubtest"
)

// spoil hands the first downloads of a file to fault, and returns a function that gives each download's Range.
func (f *fixture) spoil(name string, times int, fault hubtest.Fault) (ranges func() []string) {
	var mutex sync.Mutex
	var seen []string
	f.SetFault(func(w http.ResponseWriter, r *http.Request) bool {
		if !hubtest.IsDownload(r) || r.URL.Query().Get("name") != name {
			return false
		}
		mutex.Lock()
		seen = append(seen, r.Header.Get("Range"))
		spoiled := len(seen) <= times
		mutex.Unlock()
		return spoiled && fault(w, r)
	})
	return func() []string {
		mutex.Lock()
		defer mutex.Unlock()
		return slices.Clone(seen)
	}
}

// sendPart sends the next 1000 bytes of the weights, and then hangs up or stalls.
func (f *fixture) sendPart(stall bool) hubtest.Fault {
	return func(w http.ResponseWriter, r *http.Request) bool {
		from, _ := strconv.Atoi(strings.Trim(r.Header.Get("Range"), "bytes=-"))
		answer(206, "Content-Range", "bytes "+strconv.Itoa(from)+"-99999/100000", "Content-Length", strconv.Itoa(100_000-from))(w, r)
		_, _ = w.Write(f.files[weights][from:][:1000])
		w.(http.Flusher).Flush()
		if stall {
			<-r.Context().Done()
		}
		return true
	}
}

func send(contents []byte) hubtest.Fault {
	return func(w http.ResponseWriter, _ *http.Request) bool {
		_, _ = w.Write(contents)
		return true
	}
}

func TestDownloadRecovers(t *testing.T) {
	for name, arrange := range map[string]func(f *fixture) (left []byte, times int, fault hubtest.Fault, ranges string){
		"cut more often than there are attempts": func(f *fixture) ([]byte, int, hubtest.Fault, string) {
			return nil, 6, f.sendPart(false), ",1000,2000,3000,4000,5000,6000"
		},
		"stalled": func(f *fixture) ([]byte, int, hubtest.Fault, string) {
			f.client.stallTimeout = 500 * time.Millisecond
			return nil, 1, f.sendPart(true), ",1000"
		},
		"busy":          func(*fixture) ([]byte, int, hubtest.Fault, string) { return nil, 2, answer(503), ",," },
		"left part":     func(f *fixture) ([]byte, int, hubtest.Fault, string) { return f.files[weights][:7], 0, nil, "7" },
		"left damaged":  func(*fixture) ([]byte, int, hubtest.Fault, string) { return []byte("wrong"), 0, nil, "5," },
		"left too long": func(*fixture) ([]byte, int, hubtest.Fault, string) { return make([]byte, 100_001), 0, nil, "" },
		"range ignored": func(f *fixture) ([]byte, int, hubtest.Fault, string) {
			return f.files[weights][:7], 1, send(f.files[weights]), "7"
		},
		"range refused": func(f *fixture) ([]byte, int, hubtest.Fault, string) {
			return f.files[weights][:7], 1, answer(416), "7,"
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			left, times, fault, want := arrange(f)
			f.check(makeParents(f.blob(weights)))
			f.check(os.WriteFile(f.blob(weights)+partialSuffix, left, 0o666))
			ranges := f.spoil(weights, times, fault)
			f.mustFetch(hubtest.ID)
			if got := strings.NewReplacer("bytes=", "", "-", "").Replace(strings.Join(ranges(), ",")); got != want {
				t.Errorf("asked from the offsets %q, want %q", got, want)
			}
		})
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	f := newFixture(t)
	f.spoil(weights, 1, answer(429, "Retry-After", "1"))
	start := time.Now()
	if f.mustFetch(hubtest.ID); time.Since(start) < time.Second {
		t.Error("retried too soon")
	}
}

func TestDamageNeverEntersTheCache(t *testing.T) {
	for _, name := range []string{config, weights} {
		for _, extra := range []int{0, 1} {
			f := newFixture(t)
			f.spoil(name, 2, send(make([]byte, len(f.files[name])+extra)))
			f.mustFail(hubtest.ID, name+" of owner/name arrived damaged")
			if exists(f.blob(name)) || exists(f.blob(name)+partialSuffix) || exists(f.path("refs", "main")) {
				t.Errorf("kept a damaged %s", name)
			}
			f.mustFetch(hubtest.ID)
		}
	}
}

func TestCancelKeepsWhatArrived(t *testing.T) {
	f := newFixture(t)
	ranges := f.spoil(weights, 1, f.sendPart(true))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	f.client.Progress = func(file string, done, total int64) {
		if file == weights && done == 1000 && total == 100_000 {
			cancel()
		}
	}
	if _, err := f.fetch(ctx, hubtest.ID); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	if f.mustFetch(hubtest.ID); !slices.Equal(ranges(), []string{"", "bytes=1000-"}) {
		t.Errorf("asked for %q", ranges())
	}
}

func TestFetchesAtOnceDownloadOnce(t *testing.T) {
	for _, noSymlinks := range []string{"0", "1"} {
		f := newFixture(t)
		f.configure("HF_HUB_DISABLE_SYMLINKS", noSymlinks)
		ranges := f.spoil(weights, 1, func(http.ResponseWriter, *http.Request) bool {
			time.Sleep(2 * lockPoll)
			return false
		})
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() {
				if _, err := f.fetch(t.Context(), hubtest.ID); err != nil {
					t.Error(err)
				}
			})
		}
		group.Wait()
		if f.mustFetch(hubtest.ID); len(ranges()) != 1 {
			t.Errorf("downloaded the weights %d times", len(ranges()))
		}
	}
}

func TestWaitForALockCanBeCancelled(t *testing.T) {
	f := newFixture(t)
	path := f.client.cacheOf(ID{Owner: "owner", Name: "name"}).lock(hubtest.Etag(weights, f.files[weights]))
	f.check(makeParents(path))
	lock := flock.New(path)
	f.check(lock.Lock())
	defer lock.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var polls atomic.Int32
	f.client.Progress = func(file string, _, _ int64) {
		if file == weights && polls.Add(1) == 2 {
			cancel()
		}
	}
	if _, err := f.fetch(ctx, hubtest.ID); !errors.Is(err, context.Canceled) || exists(f.blob(weights)+partialSuffix) {
		t.Fatalf("did not wait: %v", err)
	}
}

func TestWithoutSymlinks(t *testing.T) {
	f := newFixture(t)
	f.configure("HF_HUB_DISABLE_SYMLINKS", "1")
	f.check(makeParents(f.blob(config)))
	f.check(os.WriteFile(f.blob(config), f.files[config], 0o666))
	entries, err := os.ReadDir(f.mustFetch(hubtest.ID))
	f.check(err)
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			t.Errorf("%s is no plain file", entry.Name())
		}
	}
	if !exists(f.blob(config)) || exists(f.blob(weights)) {
		t.Error("an old blob must stay, and a fresh one must not take room twice")
	}
}

func TestDeletedBlobIsFetchedAgain(t *testing.T) {
	f := newFixture(t)
	f.mustFetch(hubtest.ID)
	f.check(os.RemoveAll(f.path("blobs")))
	f.mustFetch(hubtest.ID)
}

func TestUnwritableCacheIsExplained(t *testing.T) {
	f := newFixture(t)
	f.check(os.WriteFile(f.Cache, nil, 0o666))
	f.mustFail(hubtest.ID, "set HF_HUB_CACHE")
}

func TestTheWaitThatIsAskedFor(t *testing.T) {
	for want, header := range map[time.Duration]http.Header{
		12 * time.Second: {"Ratelimit": {`"resolvers";r=0;t=12`}},
		3 * time.Second:  {"Ratelimit": {`"resolvers";r=10;t=12`}, "Retry-After": {"3"}},
		0:                {"Retry-After": {"-1"}},
	} {
		if got := waitAskedFor(header); got != want {
			t.Errorf("%v: got %v", header, got)
		}
	}
	if waitAskedFor(http.Header{"Retry-After": {"Fri, 01 Jan 2200 00:00:00 GMT"}}) < maxWait {
		t.Error("a date is not understood")
	}
	f := newFixture(t)
	ranges := f.spoil(weights, 1, answer(429, "RateLimit", `"resolvers";r=0;t=3600`))
	if f.mustFail(hubtest.ID, "try again in 1h0m0s"); len(ranges()) != 1 {
		t.Error("asked again before the hour was up")
	}
}

func TestAMirrorThatGivesNoSizes(t *testing.T) {
	f := newFixture(t)
	var cut atomic.Bool
	cut.Store(true)
	f.SetFault(func(w http.ResponseWriter, r *http.Request) bool {
		name := path.Base(r.URL.Path)
		contents, ok := f.files[name]
		if ok {
			answer(200, "X-Repo-Commit", f.commit, "Etag", hubtest.Etag(name, contents))(w, r)
			w.(http.Flusher).Flush() // before the length is known
			if cut.Load() && name == weights {
				contents = contents[:500]
			}
			_, _ = w.Write(contents)
		}
		return ok
	})
	f.mustFail(hubtest.ID, "arrived damaged")
	cut.Store(false)
	f.mustFetch(hubtest.ID)
	f.check(os.Truncate(f.blob(weights), 500))
	f.mustFetch(hubtest.ID)
}

func TestAShortFileIsFetchedAgain(t *testing.T) {
	for _, noSymlinks := range []string{"0", "1"} {
		f := newFixture(t)
		f.configure("HF_HUB_DISABLE_SYMLINKS", noSymlinks)
		dir := f.mustFetch(hubtest.ID)
		f.check(errors.Join(os.Truncate(filepath.Join(dir, weights), 99_999), os.Truncate(filepath.Join(dir, config), 1)))
		f.mustFetch(hubtest.ID)
	}
}

func TestAKilledDownloadIsContinuedAndCleared(t *testing.T) {
	f := newFixture(t)
	f.check(makeParents(f.blob(weights)))
	f.check(os.WriteFile(f.blob(weights)+".KILLED"+partialSuffix, f.files[weights][:7], 0o666))
	ranges := f.spoil(weights, 0, nil)
	if f.mustFetch(hubtest.ID); !slices.Equal(ranges(), []string{"bytes=7-"}) || len(partialsOf(f.blob(weights))) > 0 {
		t.Errorf("asked for %q and left %q", ranges(), partialsOf(f.blob(weights)))
	}
}

func TestAnotherHostsDownloadLeavesAFinishedBlobWhole(t *testing.T) {
	f := newFixture(t)
	// While this host waits for its answer, another that does not see its locks fetches everything.
	// The answer then makes this one start again, and breaks off.
	f.spoil(weights, 1, func(w http.ResponseWriter, r *http.Request) bool {
		if err := os.RemoveAll(filepath.Join(f.Cache, ".locks")); err != nil {
			t.Error(err)
		}
		if _, err := f.fetch(r.Context(), hubtest.ID); err != nil {
			t.Error(err)
		}
		f.SetFault(func(w http.ResponseWriter, r *http.Request) bool { return hubtest.IsDownload(r) && answer(403)(w, r) })
		return send([]byte("short"))(w, r)
	})
	f.mustFetch(hubtest.ID)
}
