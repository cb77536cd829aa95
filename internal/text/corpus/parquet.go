package corpus

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"
)

// isParquet goes by the name, so that a damaged file is not taken for text, or else
// by the magic number and the start of a page's header.
func isParquet(path string, head []byte) bool {
	return extension(path) == ".parquet" || bytes.HasPrefix(head, []byte("PAR1\x15"))
}

// addParquet adds a document for each row. It holds one page of one column at a time.
func (s *scanner) addParquet(path string, stored io.ReaderAt, size int64) error {
	var column *parquet.Column
	var file *parquet.File
	err := guardParquet(func() (err error) {
		file, err = parquet.OpenFile(stored, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true), parquet.ReadBufferSize(256<<10))
		return err
	})
	if err == nil {
		column, err = findColumn(file, s.textField())
	}
	if err != nil {
		return err
	}
	source := Source{Path: path}
	for _, group := range file.RowGroups() {
		if err := s.addRowGroup(group, column, &source); err != nil {
			return err
		}
	}
	if int64(source.Row) != file.NumRows() {
		return damagedParquet(fmt.Sprintf("it has %d of its %d rows", source.Row, file.NumRows()))
	}
	return nil
}

func findColumn(file *parquet.File, name string) (*parquet.Column, error) {
	var names []string
	for _, column := range file.Root().Columns() {
		if names = append(names, column.Name()); column.Name() != name {
			continue
		}
		if !column.Leaf() || column.Repeated() || column.Type().Kind() != parquet.ByteArray {
			return nil, fmt.Errorf("its column %q does not hold strings; name another with --text-field", name)
		}
		return column, nil
	}
	return nil, fmt.Errorf("it has no %q, only the columns %s; name one with --text-field", name, listFields(names))
}

func (s *scanner) addRowGroup(group parquet.RowGroup, column *parquet.Column, source *Source) error {
	var reader parquet.ColumnChunkValueReader
	err := guardParquet(func() error {
		reader = parquet.NewColumnChunkValueReader(group.ColumnChunks()[column.Index()])
		return nil
	})
	if err != nil {
		return err
	}
	defer reader.Close()
	values := make([]parquet.Value, 256)
	for ended := false; !ended; {
		var n int
		err := guardParquet(func() (err error) {
			n, err = reader.ReadValues(values)
			if ended = errors.Is(err, io.EOF); ended {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
		for _, value := range values[:n] {
			source.Row++
			text := value.ByteArray() // empty for a null
			if !utf8.Valid(text) {
				return fmt.Errorf("row %d has a %q that is not UTF-8; name a column of text with --text-field", source.Row, column.Name())
			}
			if err := s.addText(clean(string(text)), true, *source); err != nil {
				return err
			}
		}
	}
	return nil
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
