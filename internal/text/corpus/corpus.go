// Package corpus streams text files, folders and files of records as clean UTF-8
// documents or conversations. The central type is [Text], which can be scanned many
// times in memory that does not grow with it.
package corpus

import (
	"fmt"

	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/internal/text/records"
)

const (
	// MaxHeldOut, in bytes, keeps validation quick on a large corpus.
	MaxHeldOut = 1 << 20
	// MaxUncut bounds a stretch of a document that a tokenizer cannot take in parts.
	MaxUncut = records.MaxBytes

	pieceBytes = 256 << 10
)

// A Piece is a document, or whole characters of one. It is never empty.
type Piece struct {
	Text string
	// First says that it starts a document.
	First  bool
	Source Source
}

// Conversation is the messages of one record, at least one.
type Conversation struct {
	chat.Conversation
	// Pair marks a prompt and its completion, which need no chat template.
	Pair   bool
	Source Source
}

// Summary describes all of a text, which has documents or conversations, never both.
type Summary struct {
	// Files were read; Skipped are the binary ones met in folders.
	Files, Skipped int
	Bytes          int64
	// Fingerprint changes with the text or its division into documents, but not
	// with the names or the formats of the files.
	Fingerprint string
	Manifest    Manifest
	// Pairs is how many of the Conversations are that.
	Conversations, Pairs int
	// Understood and Warnings are lines for the user.
	Understood, Warnings []string
}

// TrainingBytes is what remains once the last tenth of the bytes, up to limit, is
// held out. A character that this cuts is held out too.
func (s Summary) TrainingBytes(limit int64) int64 { return s.Bytes - min((s.Bytes+9)/10, limit) }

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
