package training

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/textfile"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
	"github.com/minigpt-go/minigpt/internal/text/records"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
	"github.com/minigpt-go/minigpt/training/internal/tokencache"
)

// maxFineTuneHeldOut, in bytes, keeps validation from outlasting a short run of a large model.
const maxFineTuneHeldOut = 64 << 10

// Data names the text to learn from or to score.
type Data struct {
	// Paths are text files, folders, and files of records in JSON, CSV, TSV or Parquet,
	// plain or packed with gzip or zstd. A record is a document or a conversation.
	// For a new model, none means the Go installation's own source.
	Paths []string `json:"paths"`
	// Encoding is that of files with no byte order mark; empty means UTF-8.
	Encoding string `json:"encoding"`
	// TextField is the field or column that holds a record's text; empty means "text".
	TextField string `json:"text_field,omitzero"`
	// Conversations reads a record that has both "text" and a conversation's fields as the conversation.
	Conversations bool `json:"conversations,omitzero"`
	// Raw reads every file of text as one document, even if it is named as records.
	Raw bool `json:"raw,omitzero"`
	// SpecialTokens is "parse" to read the text of a special token as that token, or else "text" or empty.
	SpecialTokens string `json:"special_tokens,omitzero"`
}

func (d Data) check() error {
	switch {
	case !slices.Contains([]string{"", "text", "parse"}, d.SpecialTokens):
		return badOption("--special-tokens must be text or parse, not %q", d.SpecialTokens)
	case d.Conversations && (d.Raw || d.TextField != ""):
		return badOption("--conversations goes with neither --raw nor --text-field; give one of them")
	}
	return nil
}

func (d Data) parses() bool { return d.SpecialTokens == "parse" }

// reading is what a caller adds to Data.
type reading struct {
	tokencache.Options
	preferMessages, version1 bool
}

// read goes through the files once, and summarises them.
func (d Data) read(ctx context.Context, r reading) (*tokencache.Text, error) {
	var files *corpus.Text
	var err error
	if len(d.Paths) == 0 {
		files, err = corpus.GoSource(ctx)
	} else {
		files, err = corpus.Open(ctx, d.Paths, corpus.Options{
			Encoding: d.Encoding, Raw: d.Raw, Version1: r.version1,
			Shapes: records.Shapes{TextField: d.TextField, PreferMessages: r.preferMessages, PreferConversations: d.Conversations},
			Ignore: func(path string) bool { return isRunFile(path) || tokencache.IsDir(path) },
		})
	}
	if errors.Is(err, textfile.ErrUnknownEncoding) {
		return nil, optionError{err}
	} else if err != nil {
		return nil, err
	}
	r.ParseSpecial = d.parses()
	return tokencache.Read(ctx, files, r.Options)
}

// texts are what a run learns from and, if it has files for that, validates on.
type texts struct{ training, validation *tokencache.Text }

// read samples the training text if a tokenizer is to learn from it.
func (o Options) read(ctx context.Context, sampled bool) (t texts, err error) {
	r := reading{tokencache.Options{Sampled: sampled, Follower: !o.job().Leads(), Progress: o.OnPrepare}, o.Init != "", o.saved.Version1Reading}
	if t.training, err = o.Data.read(ctx, r); err != nil || len(o.ValidationPaths) == 0 {
		return t, err
	}
	o.Data.Paths, r.Sampled = o.ValidationPaths, false
	if t.validation, err = o.Data.read(ctx, r); err == nil && (t.training.Conversations > 0) != (t.validation.Conversations > 0) {
		err = errors.New("one of --data and --val-data is text and the other conversations; give both the same kind")
	}
	if err != nil {
		t.close()
	}
	return t, err
}

func (t texts) close() {
	if t.training.Close(); t.validation != nil {
		t.validation.Close()
	}
}

// heldOutLimit is how many bytes may be kept back from the training text.
func (o Options) heldOutLimit() int64 {
	switch {
	case len(o.ValidationPaths) > 0:
		return 0
	case o.Init != "":
		return maxFineTuneHeldOut
	}
	return corpus.MaxHeldOut
}

// An audience is told what was understood.
type audience struct {
	onPrepare func(stage string, done, total int64)
	onWarning func(message string)
}

func (a audience) say(lines ...string) {
	for i := 0; a.onPrepare != nil && i < len(lines); i++ {
		a.onPrepare(lines[i], 0, 0)
	}
}

func (a audience) warn(lines ...string) {
	for i := 0; a.onWarning != nil && i < len(lines); i++ {
		a.onWarning(lines[i])
	}
}

func (o Options) audience() audience { return audience{o.OnPrepare, o.OnWarning} }

// absolute gives paths as they can be read from any working directory.
func absolute(paths []string) (result []string, err error) {
	for _, path := range paths {
		if path, err = filepath.Abs(path); err != nil {
			return nil, err
		}
		result = append(result, path)
	}
	return result, nil
}

// endOfText is the tokenizer's EOS, or nothing if it has none.
func endOfText(tok *tokenizer.Tokenizer) []int32 {
	if eos, ok := tok.EOS(); ok {
		return []int32{eos}
	}
	return nil
}

// separatorOf is the tokenizer's EOS, or else the model's first, or nothing.
func separatorOf(tok *tokenizer.Tokenizer, shape model.Config) []int32 {
	ids := append(endOfText(tok), shape.EOS...)
	return ids[:min(len(ids), 1)]
}
