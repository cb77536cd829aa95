package hub

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	maxAttempts  = 5
	maxRedirects = 10
	// maxWait is above the five minutes over which the hub counts requests.
	maxWait     = 6 * time.Minute
	unknownSize = -1
)

// An etag becomes a file's name.
var etagPattern = regexp.MustCompile(`^\w[\w-]{0,127}$`)

// authorizer adds the token to each request for the hub's own scheme, host and port.
// Set on the first request, net/http would pass it to other ports and to subdomains.
type authorizer struct{ client *Client }

func (a authorizer) RoundTrip(request *http.Request) (*http.Response, error) {
	if a.client.token != "" && a.client.isHub(request.URL) {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+a.client.token)
	}
	return http.DefaultTransport.RoundTrip(request)
}

func (c *Client) isHub(address *url.URL) bool {
	return address.Scheme == c.endpoint.Scheme && strings.EqualFold(address.Host, c.endpoint.Host)
}

func checkRedirect(request *http.Request, via []*http.Request) error {
	// The hub describes a large file in its redirect to the store.
	described := request.Method == http.MethodHead && request.Response.Header.Get("X-Linked-Size") != ""
	downgraded := via[0].URL.Scheme == "https" && request.URL.Scheme != "https"
	if described || downgraded || len(via) >= maxRedirects {
		return http.ErrUseLastResponse
	}
	return nil
}

// request asks for a file from an offset on.
func (s *Snapshot) request(ctx context.Context, method, revision, name string, offset int64) (*http.Response, error) {
	address := s.client.endpoint.String() + "/" + s.id.repo() + "/resolve/" + url.PathEscape(revision) +
		(&url.URL{Path: "/" + name}).EscapedPath()
	return s.client.send(ctx, method, address, offset)
}

func (c *Client) send(ctx context.Context, method, address string, offset int64) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "minigpt")
	request.Header.Set("Accept-Encoding", "identity") // sizes and offsets are of the file itself
	if offset > 0 {
		request.Header.Set("Range", "bytes="+strconv.FormatInt(offset, 10)+"-")
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	return response, nil
}

// remoteFile is what the hub says of a file.
type remoteFile struct {
	name, commit, etag string
	size               int64 // or unknownSize
	absent             bool
}

func (s *Snapshot) describe(ctx context.Context, revision, name string) (file remoteFile, err error) {
	attempts, timeout := maxAttempts, s.client.answerTimeout
	if s.hurried {
		attempts, timeout = 1, min(timeout, cachedTimeout)
	}
	err = s.client.retry(ctx, attempts, func() (bool, error) {
		limited, cancel := context.WithTimeoutCause(ctx, timeout, silence(timeout))
		defer cancel()
		response, err := s.request(limited, http.MethodHead, revision, name, 0)
		if err != nil {
			return false, err
		}
		defer response.Body.Close()
		file, err = s.readDescription(name, response)
		return false, err
	})
	return file, err
}

func (s *Snapshot) readDescription(name string, response *http.Response) (remoteFile, error) {
	file := remoteFile{name: name, commit: headerOf(response, "X-Repo-Commit"), size: response.ContentLength}
	linkedSize := response.Header.Get("X-Linked-Size")
	code := response.Header.Get("X-Error-Code")
	switch status := response.StatusCode; {
	case status == http.StatusNotFound && (code == "" || code == "EntryNotFound"):
		file.absent = true
	case status != http.StatusOK && (status/100 != 3 || linkedSize == ""):
		return remoteFile{}, s.client.refusal(s.id, response)
	}
	if !commitPattern.MatchString(file.commit) && (file.commit != "" || !file.absent) {
		return remoteFile{}, s.client.notAHub("no valid commit")
	}
	if file.absent {
		return file, nil
	}
	etag := cmp.Or(headerOf(response, "X-Linked-Etag"), response.Header.Get("Etag"))
	file.etag = strings.Trim(strings.TrimPrefix(etag, "W/"), `"`)
	if !etagPattern.MatchString(file.etag) || !isSafePath(file.etag) {
		return remoteFile{}, s.client.notAHub("no valid etag")
	}
	var err error
	if linkedSize != "" {
		file.size, err = strconv.ParseInt(linkedSize, 10, 64)
	}
	if linkedSize == "" && file.size <= 0 && digestFor(file.etag, 0) != nil {
		file.size = unknownSize // some mirrors give no length, or 0, and the checksum is enough
	} else if err != nil || file.size < 0 {
		return remoteFile{}, s.client.notAHub("no valid size")
	}
	return file, nil
}

// headerOf looks for a header in a response and in the redirects that led to it.
func headerOf(response *http.Response, name string) string {
	for ; response != nil; response = response.Request.Response {
		if value := response.Header.Get(name); value != "" {
			return value
		}
	}
	return ""
}

// retry repeats try after a transient failure, waiting twice as long each time.
// A try that advanced starts the count again.
func (c *Client) retry(ctx context.Context, attempts int, try func() (advanced bool, err error)) error {
	for failures := 0; ; failures++ {
		advanced, err := try()
		if advanced {
			failures = 0
		}
		failure, transient := errors.AsType[transientError](err)
		if !transient || failures+1 >= attempts || failure.wait > maxWait {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(max(c.firstBackoff<<failures, failure.wait)):
		}
	}
}
