package records

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// headBytes and mostTitles bound the search for a header.
	headBytes  = 256 << 10
	mostTitles = 20
	// noSeparator is for a table of one column, in which a comma needs no quotes.
	noSeparator = '\uffff'
)

// A header is the row that names a table's columns.
type header struct {
	names     []string
	separator rune
	spaced    bool // a space follows each separator
	end       int  // the offset of the first record
}

func (h header) reader(text io.Reader) *csv.Reader {
	reader := csv.NewReader(text)
	reader.Comma, reader.TrimLeadingSpace, reader.FieldsPerRecord = h.separator, h.spaced, -1
	return reader
}

// findHeader returns the first row whose names have a shape. Only titles may lie above it.
func findHeader(head string, shapes Shapes) (header, error) {
	var found, widest header
	for _, separator := range []rune{'\t', ',', ';'} {
		reader := header{separator: separator, spaced: separator != '\t'}.reader(strings.NewReader(head))
		reader.LazyQuotes = true
		for above, start, titleCells := 0, 0, 0; above <= mostTitles; above++ {
			names, err := reader.Read()
			if err != nil {
				break
			}
			h := header{names: names, separator: separator, end: int(reader.InputOffset())}
			h.spaced = separator != '\t' && strings.Count(head[start:h.end], string(separator)+" ") >= max(filled(names)-1, 1) &&
				strings.Count(head[start:h.end], string(separator)+" ") > strings.Count(strings.Join(names, ""), string(separator)+" ")
			if len(names) == 1 {
				h.separator = noSeparator
			}
			if filled(names) > filled(widest.names) && (above == 0 || titleCells <= 1) {
				widest = h
			}
			isTitle := titleCells < max(filled(names), 2) && (len(names) > 1 || !strings.ContainsAny(head[:start], ",;\t`"))
			if isTitle && shapes.Known(names) {
				if found.names == nil || h.end < found.end || h.end == found.end && len(names) > len(found.names) {
					found = h
				}
				break
			}
			start, titleCells = h.end, max(titleCells, filled(names))
		}
	}
	if found.names == nil {
		return found, &Fault{"its header row", shapes.unknown(widest.names)}
	}
	for i, name := range found.names {
		if shapes.reads(name) && slices.ContainsFunc(found.names[:i], func(other string) bool { return sameName(other, strings.TrimSpace(name)) }) {
			return found, &Fault{"its header row", fmt.Errorf("names the column %.40q twice; rename one", name)}
		}
	}
	return found, nil
}

func filled(cells []string) (count int) {
	for _, cell := range cells {
		if strings.TrimSpace(cell) != "" {
			count++
		}
	}
	return count
}

// IsTable reports whether text starts with the header of several columns that have a shape.
func IsTable(start string, shapes Shapes) bool {
	line, _, _ := strings.Cut(start, "\n")
	h, err := findHeader(line, shapes)
	return err == nil && len(h.names) > 1 && !slices.ContainsFunc(h.names, func(name string) bool { return utf8.RuneCountInString(name) > 40 })
}

// ReadTable visits the rows of CSV or TSV in UTF-8, and returns visit's error as it is.
func ReadTable(text io.Reader, shapes Shapes, visit func(r Record, line int) error) error {
	tape := newTape(text)
	buffered := bufio.NewReaderSize(tape, headBytes)
	head, _ := buffered.Peek(headBytes)
	if tape.err != nil || strings.TrimSpace(string(head)) == "" {
		return tape.err
	}
	h, err := findHeader(string(head), shapes)
	if err != nil {
		return err
	}
	_, _ = buffered.Discard(h.end)
	tape.advance(int64(h.end), "")
	reader, record := h.reader(buffered), Record{}
	reader.ReuseRecord = true
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) || tape.err != nil {
			return tape.err
		}
		raw, line := tape.advance(int64(h.end)+reader.InputOffset(), "\n")
		if err != nil {
			cells, err = h.splitUnquoted(raw, err)
		} else if h.swallowsRows(raw) {
			err = errors.New("starts a quoted cell whose lines each look like a row, as when TSV is written without quoting; save the file as CSV or JSON")
		}
		if err == nil && (filled(cells) == 0 || len(cells) > 1 && slices.Equal(cells, h.names)) { // joined files repeat the header
			continue
		}
		if err == nil {
			err = h.fill(record, cells)
		}
		if err != nil {
			return AtLine(line, err)
		}
		if err := visit(record, line); err != nil {
			return err
		}
	}
}

// splitUnquoted takes a line whose quotes are plainly text, as they always are in
// TSV that was written without quoting.
func (h header) splitUnquoted(raw []byte, cause error) ([]string, error) {
	if errors.Is(cause, errLong) {
		return nil, fmt.Errorf("%w; see that its quotes are closed, or put so long a text in a file of its own", cause)
	}
	line := strings.Trim(string(raw), "\n")
	cells := strings.Split(line, string(h.separator))
	quoted := slices.ContainsFunc(cells, func(cell string) bool { return strings.HasPrefix(strings.TrimSpace(cell), `"`) })
	if strings.Contains(line, "\n") || quoted && h.separator != '\t' {
		return nil, errors.New(`has a quoted cell that is not closed, or text after its closing quote; put the whole cell in quotes and write a quote inside it as ""`)
	}
	for i := range cells {
		if h.spaced {
			cells[i] = strings.TrimLeft(cells[i], " ")
		}
	}
	return cells, nil
}

// swallowsRows reports whether a record of TSV would also be several, were its quotes plain text.
func (h header) swallowsRows(raw []byte) bool {
	lines := 0
	for line := range bytes.Lines(bytes.Trim(raw, "\n")) {
		if lines++; h.separator != '\t' || bytes.Count(line, []byte("\t")) != len(h.names)-1 {
			return false
		}
	}
	return lines > 1
}

func (h header) fill(record Record, cells []string) error {
	if common := min(len(cells), len(h.names)); filled(cells[common:])+filled(h.names[common:]) > 0 {
		return h.misfit(len(cells))
	}
	// Where every row ends in a separator, a stray one moves text into that last column.
	for i := len(h.names) - 1; strings.TrimSpace(h.names[i]) == ""; i-- {
		if i < len(cells) && filled(cells[i:]) > 0 {
			return fmt.Errorf("has text in column %d, which has no name; name it, or put a cell that holds %q in quotes", i+1, h.separator)
		}
	}
	for i, name := range h.names[:min(len(cells), len(h.names))] {
		if strings.TrimSpace(name) != "" {
			record[name] = Value{cell: cells[i]}
		}
	}
	return nil
}

func (h header) misfit(cells int) error {
	return fmt.Errorf("does not have the header's %d columns, but %d; put a cell that holds %q or a line break in quotes, and remove rows that are not records",
		len(h.names), cells, h.separator)
}
