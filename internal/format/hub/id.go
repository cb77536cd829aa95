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
	// Tag, if any, picks a GGUF file by a word of its name, such as Q4_K_M.
	Tag string
}

const defaultRevision = "main"

var (
	idPattern     = regexp.MustCompile(`^(\w(?:[\w.-]{0,94}\w)?)/(\w(?:[\w.-]{0,94}\w)?)$`)
	tagPattern    = regexp.MustCompile(`^([^:]*):([\w.-]{1,200})(@.*)?$`)
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// ParseID reads owner/name, which @revision and :tag may follow in either order.
func ParseID(text string) (ID, error) {
	rest, tag := text, ""
	if match := tagPattern.FindStringSubmatch(text); match != nil {
		rest, tag = match[1]+match[3], match[2]
	}
	repo, revision, hasRevision := strings.Cut(rest, "@")
	if !hasRevision {
		revision = defaultRevision
	}
	parts := idPattern.FindStringSubmatch(repo)
	// The cache joins owner and name with "--", so the hub forbids it in either.
	if parts == nil || strings.Contains(repo, "--") || strings.Contains(repo, "..") || !isSafePath(revision) {
		return ID{}, fmt.Errorf("%.200q is not a Hugging Face id; write owner/name, owner/name@revision or owner/name:Q4_K_M", text)
	}
	return ID{parts[1], parts[2], revision, tag}, nil
}

func (id ID) String() string {
	text := id.repo()
	if id.Revision != defaultRevision {
		text += "@" + id.Revision
	}
	if id.Tag != "" {
		text += ":" + id.Tag
	}
	return text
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
