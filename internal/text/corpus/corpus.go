// Package corpus streams text files, folders, JSON Lines and Parquet as clean
// UTF-8 documents. The central type is [Text], which can be scanned many times in
// memory that does not grow with it. Only conversations are held whole, and they
// may take up to a tenth of the machine's memory.
package corpus

import "fmt"

const (
	// MaxHeldOut, in bytes, keeps validation quick on a large corpus.
	MaxHeldOut = 1 << 20
	// MaxUncut bounds what has to be in memory at once: a record, or a stretch of a
	// document that a tokenizer cannot take in parts.
	MaxUncut = 256 << 20

	pieceBytes = 256 << 10
)

// A Piece is a document, or whole characters of one. It is never empty.
type Piece struct {
	Text string
	// First says that it starts a document.
	First  bool
	Source Source
}

// Summary describes all of a text.
type Summary struct {
	// Files were read; Skipped are the binary ones met in folders.
	Files, Skipped int
	Bytes          int64
	// Fingerprint changes with the text or its division into documents, but not
	// with the names or the formats of the files.
	Fingerprint string
}

// TrainingBytes is what remains once the last tenth of the bytes, up to limit, is
// held out. A character that this cuts is held out too.
func (s Summary) TrainingBytes(limit int64) int64 { return s.Bytes - min((s.Bytes+9)/10, limit) }

// Corpus is what a scan leaves. A text has documents or conversations, never both.
type Corpus struct {
	Summary
	Conversations []Conversation
	// Sources has the place of each conversation.
	Sources []Source
}

// Source is a file and, for a record, its line or its row.
type Source struct {
	Path      string
	Line, Row int
}

func (s Source) String() string {
	switch {
	case s.Line > 0:
		return fmt.Sprintf("%s, line %d", s.Path, s.Line)
	case s.Row > 0:
		return fmt.Sprintf("%s, row %d", s.Path, s.Row)
	}
	return s.Path
}
