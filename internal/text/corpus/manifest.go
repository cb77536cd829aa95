package corpus

import (
	"fmt"
	"path/filepath"
	"strings"
)

// mostListed keeps a manifest small enough for every checkpoint.
const mostListed = 10_000

// A Manifest has a checksum of what each of the first files held, by its path within the folder that was named.
type Manifest []FileSum

// FileSum is one entry of a Manifest.
type FileSum struct {
	Name string `json:"name"`
	Sum  uint32 `json:"sum"`
}

func (m *Manifest) add(e entry, sum uint32) {
	name, err := filepath.Rel(e.root, e.path)
	if e.named || err != nil {
		name = filepath.Base(e.path)
	}
	if len(*m) < mostListed {
		*m = append(*m, FileSum{filepath.ToSlash(name), sum})
	}
}

// Changes names up to three files in which now departs from m, as " (...)", or is empty.
func (m Manifest) Changes(now Manifest) string {
	if len(m) == 0 {
		return ""
	}
	var changes []string
	named := map[string]bool{}
	compare := func(from, to Manifest, absent string) {
		names, entries := map[string]bool{}, map[FileSum]bool{}
		for _, file := range to {
			names[file.Name], entries[file] = true, true
		}
		for _, file := range from {
			switch {
			case entries[file] || named[file.Name] || len(changes) == 3:
			case names[file.Name]:
				changes, named[file.Name] = append(changes, file.Name+" has changed"), true
			case len(to) < mostListed: // or it may lie past the end
				changes = append(changes, file.Name+absent)
			}
		}
	}
	compare(now, m, " is new")
	if compare(m, now, " is gone"); changes == nil {
		return ""
	}
	return fmt.Sprintf(" (%s)", strings.Join(changes, ", "))
}
