package hub

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"
)

// An ID names one revision of a model on the hub.
type ID struct {
	Owner, Name string
	// Revision is a branch, a tag or a full commit hash.
	Revision string
}

const defaultRevision = "main"

var (
	idPattern     = regexp.MustCompile(`^(\w(?:[\w.-]{0,94}\w)?)/(\w(?:[\w.-]{0,94}\w)?)$`)
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// ParseID reads owner/name or owner/name@revision.
func ParseID(text string) (ID, error) {
	repo, revision, hasRevision := strings.Cut(text, "@")
	if !hasRevision {
		revision = defaultRevision
	}
	parts := idPattern.FindStringSubmatch(repo)
	// The cache joins owner and name with "--", so the hub forbids it in either.
	if parts == nil || strings.Contains(repo, "--") || strings.Contains(repo, "..") || !isSafePath(revision) {
		return ID{}, fmt.Errorf("%.200q is not a Hugging Face id; write owner/name or owner/name@revision", text)
	}
	return ID{parts[1], parts[2], revision}, nil
}

func (id ID) String() string {
	if id.Revision == defaultRevision {
		return id.repo()
	}
	return id.repo() + "@" + id.Revision
}

func (id ID) repo() string { return id.Owner + "/" + id.Name }

func (id ID) pinned() bool { return commitPattern.MatchString(id.Revision) }

// isSafePath reports whether a slash-separated path stays below any folder that it is joined to.
func isSafePath(path string) bool {
	for part := range strings.SplitSeq(path, "/") {
		if part == "." || !filepath.IsLocal(part) {
			return false
		}
	}
	return !strings.ContainsFunc(path, func(c rune) bool { return c == '\\' || c == ':' || !unicode.IsPrint(c) })
}
