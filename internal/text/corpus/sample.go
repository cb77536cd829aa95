package corpus

import (
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/text/bpe"
)

const (
	// SampleBytes is the most text that a run's tokenizer learns from.
	SampleBytes = 32 << 20

	sampleBlocks = 4096
	mostDistinct = 5 << 20 // bytes of words, which decide the memory that learning takes
	boundary     = 0xff    // between documents; no UTF-8 has it
)

// A Sample keeps evenly spaced blocks of a text whose length it does not know:
// whenever it has twice too many, it drops every other. The choice depends on the
// documents alone, not on how they are cut into pieces.
type Sample struct {
	blockBytes, wanted int64

	blocks [][]byte // those whose number is a multiple of stride
	stride int64
	seen   int64
}

// NewSample makes a sample of up to size bytes, a multiple of 4,096.
func NewSample(size int64) *Sample {
	return &Sample{blockBytes: size / sampleBlocks, wanted: sampleBlocks, stride: 1}
}

// Add takes the text's next piece. It never fails.
func (s *Sample) Add(piece Piece) error {
	for text, first := piece.Text, piece.First; text != ""; first = false {
		number, within := s.seen/s.blockBytes, s.seen%s.blockBytes
		n := min(int64(len(text)), s.blockBytes-within)
		if number%s.stride == 0 {
			if within == 0 {
				s.startBlock()
			}
			block := &s.blocks[len(s.blocks)-1]
			if first {
				*block = append(*block, boundary)
			}
			*block = append(*block, text[:n]...)
		}
		text, s.seen = text[n:], s.seen+n
	}
	return nil
}

// AddConversation takes each message as a document.
func (s *Sample) AddConversation(c Conversation) error {
	for _, text := range c.Texts() {
		_ = s.Add(Piece{Text: text, First: true})
	}
	return nil
}

func (s *Sample) startBlock() {
	if int64(len(s.blocks)) == 2*s.wanted {
		for i := range s.wanted {
			s.blocks[i] = s.blocks[2*i]
		}
		s.blocks, s.stride = slices.Delete(s.blocks, int(s.wanted), len(s.blocks)), 2*s.stride
	}
	s.blocks = append(s.blocks, make([]byte, 0, s.blockBytes))
}

// Documents returns the sample of the text's first end bytes: the documents
// themselves if they fit, and otherwise excerpts.
func (s *Sample) Documents(end int64) []string {
	span := s.stride * s.blockBytes
	available := (end + span - 1) / span
	count := min(available, s.wanted)
	excerpts := s.stride > 1 || count < available
	picked, size := make([][]byte, count), 0
	for i := range count {
		chosen := i * available / count
		picked[i] = firstBytes(s.blocks[chosen], end-chosen*span)
		size += 1 + len(picked[i])
	}
	var joined strings.Builder
	joined.Grow(size)
	for _, block := range picked {
		if excerpts {
			joined.WriteByte(boundary)
		}
		joined.Write(block)
	}
	var documents []string
	for document := range strings.SplitSeq(joined.String(), string([]byte{boundary})) {
		if document = strings.ToValidUTF8(document, ""); document != "" { // an excerpt may cut a character
			documents = append(documents, document)
		}
	}
	if excerpts {
		return bpe.Thin(documents, mostDistinct)
	}
	return documents
}

// firstBytes cuts a block after n bytes of text.
func firstBytes(block []byte, n int64) []byte {
	for i, b := range block {
		if n == 0 {
			return block[:i]
		}
		if b != boundary {
			n--
		}
	}
	return block
}
