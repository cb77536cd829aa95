// Package hub downloads models from the Hugging Face hub into the cache that it
// shares with Python's huggingface_hub.
//
// A [Client] is configured by the same environment variables as that library. It
// needs only /resolve/ addresses, which every mirror serves; the listing of a model's
// files merely helps to find a tag. Downloads are verified; what is in the cache is trusted unless it looks cut short.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
)

// cachedTimeout is all the time that the hub gets to answer when the cache would do.
const cachedTimeout = 3 * time.Second

// A Client fetches from one hub into one cache.
type Client struct {
	// Progress, if set, hears how much of a file has arrived, one call at a time.
	Progress func(file string, done, total int64)
	// Stale, if set, hears why a cached model is used without the hub's word that it is current.
	Stale func(cause error)

	endpoint            *url.URL
	cacheDir, token     string
	offline, noSymlinks bool
	answerTimeout       time.Duration
	stallTimeout        time.Duration
	firstBackoff        time.Duration
	http                *http.Client
	progressMutex       sync.Mutex
}

// FromEnvironment makes a client as the HF_ variables say. An empty one counts as unset.
func FromEnvironment() (*Client, error) {
	address := strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/")
	endpoint, err := url.Parse(address)
	if err != nil || endpoint.Host == "" || (endpoint.Scheme != "http" && endpoint.Scheme != "https") {
		return nil, errors.New("HF_ENDPOINT is not a web address; set it to one like https://huggingface.co, or unset it")
	}
	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
	c := &Client{
		endpoint:      endpoint,
		offline:       isTrue(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE"))),
		noSymlinks:    isTrue(os.Getenv("HF_HUB_DISABLE_SYMLINKS")),
		answerTimeout: timeoutFrom("HF_HUB_ETAG_TIMEOUT"),
		stallTimeout:  timeoutFrom("HF_HUB_DOWNLOAD_TIMEOUT"),
		firstBackoff:  500 * time.Millisecond,
	}
	c.cacheDir, err = expand(cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub")))
	if err != nil {
		return nil, fmt.Errorf("there is nowhere to keep downloads (%w); set HF_HOME to a folder", err)
	}
	c.token = findToken(home)
	if strings.ContainsFunc(c.token, unicode.IsControl) {
		return nil, errors.New("the Hugging Face token has control characters in it; set HF_TOKEN to the token alone")
	}
	c.http = &http.Client{Transport: authorizer{c}, CheckRedirect: checkRedirect}
	return c, nil
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

func timeoutFrom(variable string) time.Duration {
	seconds, err := strconv.Atoi(os.Getenv(variable))
	if err != nil || seconds <= 0 {
		seconds = 10
	}
	return time.Duration(min(seconds, 3600)) * time.Second
}

// expand replaces a leading ~, and those $VARIABLES that are set.
func expand(path string) (string, error) {
	if path == "~" || strings.HasPrefix(filepath.ToSlash(path), "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		path = home + path[1:]
	}
	return os.Expand(path, func(name string) string { return cmp.Or(os.Getenv(name), "$"+name) }), nil
}

func findToken(home string) string {
	if isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		return ""
	}
	if token := strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"))); token != "" {
		return token
	}
	// Most models need no token, and the refusal of one that does says that none was found.
	path, _ := expand(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token")))
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

// Knows reports whether anything of the model has ever been downloaded.
func (c *Client) Knows(id ID) bool { return exists(c.cacheOf(id).dir) }

// Cached returns the folder of the revision's commit, if the cache has one. It may lack files.
func (c *Client) Cached(id ID) (string, bool) {
	commit := c.cacheOf(id).commitOf(id)
	dir := c.cacheOf(id).file(commit, "")
	return dir, commit != "" && exists(dir)
}

// IDOf returns the model and commit whose folder in the cache this absolute path is.
func (c *Client) IDOf(dir string) (ID, bool) {
	repo := strings.TrimPrefix(filepath.Base(filepath.Dir(filepath.Dir(dir))), "models--")
	id, err := ParseID(strings.Replace(repo, "--", "/", 1) + "@" + filepath.Base(dir))
	if err != nil || !id.pinned() {
		return ID{}, false
	}
	cached, err := filepath.Abs(c.cacheOf(id).file(id.Revision, ""))
	return id, err == nil && cached == dir
}

// Fetch returns the folder of one commit of a model, once gather has got from it the
// files that it needs. Gather runs first on the cache alone, to learn whether that
// would do should the hub fail, and then on the commit that the hub names.
func (c *Client) Fetch(ctx context.Context, id ID, gather func(*Snapshot) error) (string, error) {
	cache := c.cacheOf(id)
	cached := &Snapshot{client: c, id: id, cache: cache, commit: cache.commitOf(id), cacheOnly: true}
	cacheErr := cached.notCached("the model")
	if cached.commit != "" {
		cacheErr = gather(cached)
	}
	if c.offline {
		if cacheErr != nil {
			return "", cacheErr
		}
		return cached.Dir(), nil
	}

	current := &Snapshot{client: c, id: id, cache: cache, hurried: cacheErr == nil}
	err := current.resolve(ctx)
	if err == nil {
		err = gather(current)
	}
	switch {
	case err == nil:
		// The revision moves last, so that a broken-off update leaves the old commit in use.
		cache.setCommit(id, current.commit)
		return current.Dir(), nil
	case ctx.Err() != nil:
		return "", ctx.Err()
	case cacheErr != nil || errors.Is(err, errNoRevision):
		return "", err
	}
	if c.Stale != nil {
		c.Stale(err)
	}
	return cached.Dir(), nil
}

// report gives a file of unknown size the total that it has so far.
func (c *Client) report(file remoteFile, done int64) {
	total := file.size
	if total == unknownSize {
		total = done
	}
	if c.Progress != nil {
		c.progressMutex.Lock()
		defer c.progressMutex.Unlock()
		c.Progress(file.name, min(done, total), total)
	}
}
