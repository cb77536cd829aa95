package corpus

import (
	"fmt"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/text/records"
)

// An account is what a scan has understood, to be told to the user.
type account struct {
	readings []*reading
	blank    int // records
	// skipped are binary files; shapeless are named as records and hold none; misnamed are the reverse.
	skipped, shapeless, misnamed files
	shapelessBytes               int64
	shapelessCause               error // of the first
}

// A reading counts the records of one shape, or the plain text files.
type reading struct {
	shape, description, first string
	// fields are those met, and ignored those of them that are not read.
	fields  map[string]bool
	ignored []string
	unread  []string // keys of messages
	count   int
	warning string
}

type files struct {
	count int
	first string
}

func (f *files) add(first string) {
	if f.count++; f.count == 1 {
		f.first = first
	}
}

func (f files) describe(noun string) string {
	if f.count == 1 {
		return fmt.Sprintf("1 %s (%s)", noun, f.first)
	}
	return fmt.Sprintf("%s (the first: %s)", human.Plural(f.count, noun), f.first)
}

func (a *account) count(shape string) *reading {
	i := slices.IndexFunc(a.readings, func(r *reading) bool { return r.shape == shape })
	if i < 0 {
		i, a.readings = len(a.readings), append(a.readings, &reading{shape: shape, fields: map[string]bool{}})
	}
	a.readings[i].count++
	return a.readings[i]
}

func (r *reading) addFields(shapes records.Shapes, record records.Record, item records.Item) {
	const most = 1000
	for _, key := range item.Unread {
		if at, known := slices.BinarySearch(r.unread, key); !known && len(r.unread) < most {
			r.unread = slices.Insert(r.unread, at, key)
		}
	}
	for name := range record {
		if !r.fields[name] && len(r.fields) < most {
			r.fields[name] = true
			if _, ignored := shapes.Fields(record); slices.Contains(ignored, name) {
				r.ignored = append(r.ignored, name)
			}
		}
	}
}

func excerpt(text string) string {
	const most = 48
	if start := fmt.Sprintf("%.*s", most, text); start != text {
		return fmt.Sprintf("%q…", start)
	}
	return fmt.Sprintf("%q", text)
}

func (a *account) addFile(path, start string) {
	if first := a.count(""); first.count == 1 {
		first.description, first.first = "read as plain text", fmt.Sprintf("First: %s: %s", path, excerpt(start))
	}
}

func (a *account) addRecord(shapes records.Shapes, r records.Record, item records.Item, source Source) {
	first := a.count(item.Shape)
	if first.addFields(shapes, r, item); first.count > 1 {
		return
	}
	kind, start := "documents", excerpt(item.Text)
	if item.Turns != nil {
		var turns []string
		for _, m := range item.Turns[:min(len(item.Turns), 3)] {
			if m.Content == "" && len(m.Calls) > 0 {
				turns = append(turns, m.Role+" calls "+excerpt(m.Calls[0].Name))
			} else {
				turns = append(turns, m.Role+" "+excerpt(m.Content))
			}
		}
		kind, start = "conversations", strings.Join(turns, ", ")
	}
	used, ignored := shapes.Fields(r)
	first.description = fmt.Sprintf("read as %s from %s", kind, records.ListNames(used))
	first.first = fmt.Sprintf("First: %s: %s", source, start)
	if item.Turns == nil && shapes.TextField == "" && (records.Shapes{}).Known(ignored) {
		first.warning = fmt.Sprintf("%s also has the fields of a conversation, but its %q is read; pass --conversations to read those instead", source, used[0])
	}
}

func (a *account) understood() (lines []string) {
	for _, r := range a.readings {
		counted := human.Plural(r.count, "file")
		if r.shape != "" {
			counted = human.Plural(r.count, r.shape+" record")
		}
		summary := fmt.Sprintf("Data:  %s, %s", counted, r.description)
		if slices.Sort(r.ignored); len(r.ignored) > 0 {
			summary += ", leaving out " + records.ListNames(r.ignored)
		}
		if len(r.unread) > 0 {
			summary += ", leaving out the messages' " + records.ListNames(r.unread)
		}
		lines = append(lines, summary, r.first)
	}
	if a.blank > 0 {
		lines = append(lines, "Data:  "+human.Plural(a.blank, "blank record")+", passed over")
	}
	return lines
}

func (a *account) warnings() (lines []string) {
	if a.skipped.count > 0 {
		lines = append(lines, "skipped "+a.skipped.describe("binary file"))
	}
	if a.shapeless.count > 0 {
		lines = append(lines, fmt.Sprintf("found no records in %s, so read that as plain text; %.160v", a.shapeless.describe("JSON or CSV file"), a.shapelessCause))
	}
	if a.misnamed.count > 0 {
		lines = append(lines, a.misnamed.describe("file")+" seems to hold records, but is read as plain text; "+
			"name it .jsonl, .csv or .tsv and give it known fields, or pass --raw if text is meant")
	}
	for _, r := range a.readings {
		if r.warning != "" {
			lines = append(lines, r.warning)
		}
	}
	return lines
}
