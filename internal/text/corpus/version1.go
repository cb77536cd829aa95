package corpus

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"strings"

	"github.com/minigpt-go/minigpt/internal/text/records"
)

// version1Container finds JSON Lines as the runs of resume.state 1 did: by the name, or else
// by the first line, which it adds to start. All else was text.
func (s *scanner) version1Container(path, start string, blocks *blockReader) (container, string, error) {
	switch ext := extension(path); {
	case isJSONLines(path):
		return jsonRecords, start, nil
	case ext != ".json" && ext != "", !strings.HasPrefix(strings.TrimSpace(start), "{"):
		return noRecords, start, nil
	}
	parts := []string{start}
	for last := strings.TrimLeft(start, " \t\r\n"); !strings.Contains(last, "\n") && len(parts) < MaxUncut/pieceBytes; parts = append(parts, last) {
		var err error
		if last, err = blocks.next(); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return noRecords, "", err
		}
	}
	start = strings.Join(parts, "")
	first, _, _ := strings.Cut(strings.TrimSpace(start), "\n")
	var record map[string]json.RawMessage
	if json.Unmarshal([]byte(first), &record) == nil && (s.shapes.TextField != "" || record["text"] != nil || record["messages"] != nil) {
		return jsonRecords, start, nil
	}
	return noRecords, start, nil
}

// version1Shapes reads only the text of Parquet, as those runs did.
func (s *scanner) version1Shapes() records.Shapes {
	return records.Shapes{TextField: cmp.Or(s.shapes.TextField, "text")}
}

// keepVersion1Fields drops the fields that those runs did not know.
func (s *scanner) keepVersion1Fields(r records.Record) {
	text := s.version1Shapes().TextField
	maps.DeleteFunc(r, func(name string, _ records.Value) bool { return name != text && name != "messages" })
}
