package records

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"
)

// ReadParquet visits a file's rows, and returns visit's error as it is. Columns that
// shapes has no use for are not read, and are null. It holds a page of each other one.
func ReadParquet(stored io.ReaderAt, size int64, shapes Shapes, visit func(r Record, row int) error) error {
	var file *parquet.File
	err := guardParquet(func() (err error) {
		file, err = parquet.OpenFile(stored, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true), parquet.ReadBufferSize(256<<10))
		return err
	})
	if err != nil {
		return err
	}
	record := Record{}
	for _, c := range file.Root().Columns() {
		record[c.Name()] = Value{}
	}
	if !shapes.Known(record.Names()) {
		return &Fault{"its table", shapes.unknown(record.Names())}
	}
	var columns []*column
	for _, name := range shapes.Columns(record.Names()) {
		columns = append(columns, &column{Column: file.Root().Column(name)})
	}
	defer func() {
		for _, c := range columns {
			c.close()
		}
	}()
	row := 0
	for index, group := range file.RowGroups() {
		for _, c := range columns {
			if err := guardParquet(func() error { return c.open(stored, file, index) }); err != nil {
				return err
			}
		}
		for range group.NumRows() {
			row++
			for _, c := range columns {
				if record[c.Name()], err = c.next(row); err != nil {
					return err
				}
			}
			if err := visit(record, row); err != nil {
				return err
			}
		}
	}
	if int64(row) != file.NumRows() {
		return damagedParquet(fmt.Sprintf("it has %d of its %d rows", row, file.NumRows()))
	}
	return nil
}

// A column is one of the top level, which may be lists or groups of leaves.
type column struct {
	*parquet.Column
	schema *parquet.Schema // of this column alone
	leaves []*leaf
	values parquet.Row
}

type leaf struct {
	reader         parquet.ColumnChunkValueReader
	buffer, unread []parquet.Value
}

func (c *column) open(stored io.ReaderAt, file *parquet.File, group int) error {
	c.close()
	c.schema = parquet.NewSchema("", parquet.Group{c.Name(): c.Column})
	for pending := []*parquet.Column{c.Column}; len(pending) > 0; {
		next := pending[0]
		if pending = slices.Concat(next.Columns(), pending[1:]); !next.Leaf() {
			continue
		}
		if err := checkPages(stored, file.Size(), &file.Metadata().RowGroups[group].Columns[next.Index()].MetaData); err != nil {
			return err
		}
		chunk := file.RowGroups()[group].ColumnChunks()[next.Index()]
		c.leaves = append(c.leaves, &leaf{reader: parquet.NewColumnChunkValueReader(chunk), buffer: make([]parquet.Value, 256)})
	}
	return nil
}

func (c *column) close() {
	for _, l := range c.leaves {
		_ = l.reader.Close()
	}
	c.leaves = nil
}

// peek is false at the end. A value lasts only until the next refill.
func (l *leaf) peek() (parquet.Value, bool, error) {
	for len(l.unread) == 0 {
		n, err := l.reader.ReadValues(l.buffer)
		if l.unread = l.buffer[:n]; n == 0 && errors.Is(err, io.EOF) {
			return parquet.Value{}, false, nil
		} else if err != nil && !errors.Is(err, io.EOF) {
			return parquet.Value{}, false, err
		}
	}
	return l.unread[0], true, nil
}

// gather puts the next row's values in c.values, and returns the bytes of their text.
func (c *column) gather() (size int, err error) {
	c.values = c.values[:0]
	for index, l := range c.leaves {
		for first := true; (first || !c.isPlain()) && size <= MaxBytes; first = false {
			v, ok, err := l.peek()
			if err != nil || first && !ok {
				return 0, errors.Join(err, io.ErrUnexpectedEOF)
			} else if !ok || !first && v.RepetitionLevel() == 0 {
				break
			}
			if l.unread = l.unread[1:]; !c.isPlain() {
				v, size = v.Clone(), size+64
			}
			if v.Kind() == parquet.ByteArray {
				size += len(v.ByteArray())
			}
			c.values = append(c.values, v.Level(v.RepetitionLevel(), v.DefinitionLevel(), index))
		}
	}
	return size, nil
}

func (c *column) isPlain() bool { return c.Leaf() && !c.Repeated() }

// next is a string as a cell, and anything else as JSON.
func (c *column) next(row int) (value Value, err error) {
	var size int
	if err := guardParquet(func() (err error) { size, err = c.gather(); return err }); err != nil {
		return Value{}, err
	}
	switch first := c.values[0]; {
	case size > MaxBytes:
		return Value{}, AtRow(row, fmt.Errorf("%w; put so long a text in a file of its own", errLong))
	case slices.ContainsFunc(c.values, func(v parquet.Value) bool { return v.Kind() == parquet.ByteArray && !utf8.Valid(v.ByteArray()) }):
		return Value{}, AtRow(row, fmt.Errorf("has a %q that is not UTF-8; name a column of text with --text-field", c.Name()))
	case first.IsNull() && first.DefinitionLevel() == 0, c.isPlain() && isNaN(first): // as pandas writes a missing value
		return Value{}, nil
	case c.isPlain() && !holdsTextOrNumbers(c.Type()):
		return Value{}, AtRow(row, fmt.Errorf("has a %q of the type %.40v, which is not text; save that column as strings", c.Name(), c.Type()))
	case c.isPlain() && first.Kind() == parquet.ByteArray:
		return Value{cell: string(first.ByteArray())}, nil
	}
	err = guardParquet(func() (err error) {
		nested := map[string]any{}
		if err = c.schema.Reconstruct(&nested, c.values); err == nil {
			value.JSON, err = json.Marshal(inOrder(nested[c.Name()], c.Column))
		}
		return err
	})
	return value, err
}

func isNaN(v parquet.Value) bool {
	return v.Kind() == parquet.Double && math.IsNaN(v.Double()) || v.Kind() == parquet.Float && math.IsNaN(float64(v.Float()))
}

// holdsTextOrNumbers is false for dates, decimals and the like, which are stored as other numbers than they mean.
func holdsTextOrNumbers(t parquet.Type) bool {
	name, _, _ := strings.Cut(t.String(), "(")
	return slices.Contains([]string{"STRING", "BYTE_ARRAY", "ENUM", "JSON", "BOOLEAN", "INT", "INT32", "INT64", "FLOAT", "DOUBLE"}, name)
}

// guardParquet explains the library's errors, and the panics that damaged files cause in it.
func guardParquet(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = damagedParquet(cause)
		}
	}()
	if err := call(); err != nil {
		return damagedParquet(err)
	}
	return nil
}

func damagedParquet(cause any) error {
	return fmt.Errorf("its Parquet data is damaged or cut short (%.200v); fetch it again", cause)
}
