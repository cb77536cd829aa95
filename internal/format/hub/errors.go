package hub

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"time"
)

var errNoRevision = fmt.Errorf("no such revision: %w", fs.ErrNotExist)

// explainedError is its kind in more helpful words.
type explainedError struct {
	kind error
	text string
}

func (e explainedError) Error() string { return e.text }
func (e explainedError) Unwrap() error { return e.kind }

func explain(kind error, format string, args ...any) error {
	return explainedError{kind, fmt.Sprintf(format, args...)}
}

// transientError is a failure that is worth another try, after at least wait.
type transientError struct {
	error
	wait time.Duration
}

func (e transientError) Unwrap() error { return e.error }

func silence(timeout time.Duration) error { return fmt.Errorf("nothing came for %v", timeout) }

func (c *Client) unreachable(ctx context.Context, err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err // the address may be a signed one, which is a secret
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	err = fmt.Errorf("the connection to %s failed (%w); check the network and try again", c.endpoint.Host, err)
	if _, lasting := errors.AsType[*tls.CertificateVerificationError](err); lasting {
		return err
	}
	return transientError{error: err}
}

func (c *Client) notAHub(what string) error {
	return fmt.Errorf("%s answered with %s, unlike a Hugging Face hub; check HF_ENDPOINT and any proxy", c.endpoint.Host, what)
}

// noModel covers private models too: the hub does not tell them from missing ones.
func (c *Client) noModel(id ID) error {
	return explain(fs.ErrNotExist, "%s has no model %s; check the spelling or, if it is private, set HF_TOKEN to a token that can read it",
		c.endpoint.Host, id)
}

// refusal explains a response that is not the one asked for.
func (c *Client) refusal(id ID, response *http.Response) error {
	host, status := response.Request.URL.Host, response.StatusCode
	code, message := response.Header.Get("X-Error-Code"), response.Header.Get("X-Error-Message")
	page := c.endpoint.Scheme + "://" + c.endpoint.Host + c.endpoint.Path + "/" + id.repo()
	answer := fmt.Sprintf("%d %s", status, http.StatusText(status))
	if message != "" {
		answer += fmt.Sprintf(", %.200q", message)
	}
	switch {
	case code == "RevisionNotFound":
		return explain(errNoRevision, "%s has no revision %q; name a branch, tag or commit from %s", id.repo(), id.Revision, page)
	case code == "GatedRepo" && c.token == "":
		return explain(fs.ErrPermission, "%s is gated; accept its terms at %s, then set HF_TOKEN to your access token", id, page)
	case code == "GatedRepo":
		return explain(fs.ErrPermission, "%s is gated and your token has no access to it; ask for access at %s, or check the token", id, page)
	case status == http.StatusUnauthorized && message == "Invalid credentials in Authorization header":
		return explain(fs.ErrPermission, "%s does not accept your token; set HF_TOKEN to a valid one", host)
	case code == "RepoNotFound", status == http.StatusUnauthorized && c.isHub(response.Request.URL):
		return c.noModel(id)
	case status == http.StatusForbidden:
		return explain(fs.ErrPermission, "%s refuses access to %s (%s); check the name, and that HF_TOKEN may read it", host, id, answer)
	case status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, status >= 500:
		wait, when := waitAskedFor(response.Header), "later"
		if wait > 0 {
			when = "in " + wait.Round(time.Second).String()
		}
		return transientError{fmt.Errorf("%s cannot serve %s now (%s); try again %s", host, id, answer, when), wait}
	}
	return c.notAHub(answer)
}

// spentQuota matches a RateLimit header with no requests remaining, and captures the seconds until there are more.
var spentQuota = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)

func waitAskedFor(header http.Header) time.Duration {
	text := header.Get("Retry-After")
	if match := spentQuota.FindStringSubmatch(header.Get("RateLimit")); match != nil {
		text = match[1]
	}
	if date, err := http.ParseTime(text); err == nil {
		return time.Until(date)
	}
	seconds, _ := strconv.ParseUint(text, 10, 31)
	return time.Duration(seconds) * time.Second
}
