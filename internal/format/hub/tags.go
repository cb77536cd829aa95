package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/minigpt-go/minigpt/internal/format/gguf"
)

// list learns the commit and its files. Any fault shows again when a file is asked for.
func (s *Snapshot) list(ctx context.Context) {
	timeout := s.client.answerTimeout
	if s.hurried {
		timeout = min(timeout, cachedTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	address := s.client.endpoint.String() + "/api/models/" + s.id.repo() + "/revision/" + url.PathEscape(s.id.Revision)
	response, err := s.client.send(ctx, http.MethodGet, address, 0)
	if err != nil {
		return
	}
	defer response.Body.Close()
	var info struct {
		SHA      string
		Siblings []struct{ Rfilename string }
	}
	if response.StatusCode == http.StatusOK && json.NewDecoder(io.LimitReader(response.Body, 16<<20)).Decode(&info) == nil && commitPattern.MatchString(info.SHA) {
		s.commit, s.listed = info.SHA, []string{}
		for _, file := range info.Siblings {
			s.listed = append(s.listed, file.Rfilename)
		}
	}
}

// usualNames are what publishers call the tag's file, for a mirror that lists nothing.
func (id ID) usualNames() []string {
	if isGGUF(id.Tag) {
		return []string{id.Tag}
	}
	base := regexp.MustCompile(`(?i)[-_.]gguf$`).ReplaceAllString(id.Name, "")
	upper := strings.ToUpper(id.Tag)
	return []string{base + "-" + upper + ".gguf", base + "." + upper + ".gguf", strings.ToLower(base + "-" + id.Tag + ".gguf")}
}

func isGGUF(name string) bool { return strings.EqualFold(path.Ext(name), ".gguf") }

// Tagged names the GGUF file that the id's tag picks, or the first of its parts.
func (s *Snapshot) Tagged(ctx context.Context) (string, error) {
	files := s.listed
	if s.cacheOnly {
		_ = fs.WalkDir(os.DirFS(s.Dir()), ".", func(name string, _ fs.DirEntry, _ error) error {
			files = append(files, name)
			return nil
		})
	} else if files == nil {
		files = slices.DeleteFunc(s.id.usualNames(), func(name string) bool { return !s.Offers(ctx, name) })
	}
	// A projector for images and an importance matrix are no models.
	models := slices.DeleteFunc(slices.Clone(files), func(name string) bool {
		base := strings.ToLower(path.Base(name))
		return !isGGUF(name) || strings.Contains(base, "mmproj") || strings.HasSuffix(base, "imatrix.gguf") || gguf.Parts(name)[0] != name
	})
	word := regexp.MustCompile(`(?i)(^|[-./])` + regexp.QuoteMeta(s.id.Tag) + `($|[-.])`)
	matches := slices.DeleteFunc(slices.Clone(models), func(name string) bool { return !word.MatchString(name) })
	if len(matches) == 0 {
		advice := "name the file itself after the colon"
		if len(models) > 0 {
			advice = fmt.Sprintf("choose among %.100q", models[:min(len(models), 30)])
		}
		return "", s.Missing("GGUF file for "+s.id.Tag, advice)
	}
	// Longer names add a variant's word.
	return slices.MinFunc(matches, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }), nil
}

// Peek gives read the start of a file that has not been downloaded. It does nothing if the
// hub does not answer, which the download will report.
func (s *Snapshot) Peek(ctx context.Context, name string, read func(io.Reader)) {
	if s.cacheOnly || s.Has(name) || !isSafePath(name) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if response, err := s.request(ctx, http.MethodGet, s.commit, name, 0); err == nil {
		defer response.Body.Close()
		if response.StatusCode == http.StatusOK {
			read(response.Body)
		}
	}
}
