package records

import (
	"bufio"
	"errors"
	"io"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

var errPageCounts = errors.New("a page's counts do not fit its column")

// checkPages holds the counts of a chunk's pages against its totals, since the library
// allocates whatever a page claims.
func checkPages(stored io.ReaderAt, fileSize int64, chunk *format.ColumnMetaData) error {
	start := chunk.DataPageOffset
	if chunk.DictionaryPageOffset > 0 {
		start = chunk.DictionaryPageOffset
	}
	end := start + chunk.TotalCompressedSize
	if start < 0 || end < start || end > fileSize {
		return errPageCounts
	}
	buffered := bufio.NewReaderSize(nil, 512)
	for values := chunk.NumValues; values > 0; {
		rest := io.NewSectionReader(stored, start, end-start)
		buffered.Reset(rest)
		var page format.PageHeader
		if err := thrift.NewDecoder(new(thrift.CompactProtocol).NewReader(buffered)).Decode(&page); err != nil {
			return err
		}
		first, second, words := page.DataPageHeader.V.NumValues, page.DataPageHeaderV2.V.NumValues, page.DictionaryPageHeader.V.NumValues
		read, _ := rest.Seek(0, io.SeekCurrent)
		start, values = start+read-int64(buffered.Buffered())+int64(page.CompressedPageSize), values-int64(first)-int64(second)
		if min(first, second, words, page.CompressedPageSize, page.UncompressedPageSize, page.DataPageHeaderV2.V.NumNulls) < 0 || values < 0 || start > end ||
			int64(page.UncompressedPageSize) > max(chunk.TotalUncompressedSize, 16<<20) || words > page.UncompressedPageSize {
			return errPageCounts
		}
	}
	return nil
}
