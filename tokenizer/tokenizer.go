// Package tokenizer turns text into token ids and back with byte-pair encoding (BPE).
//
// A [Tokenizer] comes from [Train], or from [Open] on a Hugging Face model
// folder, and gives the ids that the Hugging Face tokenizers library gives for
// the same tokenizer.json. From a GGUF file it gives llama.cpp's. It covers the
// byte-level family (GPT-2, Llama 3, Qwen, SmolLM2) and SentencePiece's BPE (Gemma,
// Mistral, Llama 2); Unigram, WordPiece and any other feature that it lacks
// are refused by name. A file may have up to 128 MiB and 2,097,152 tokens.
package tokenizer

import (
	"context"

	"github.com/minigpt-go/minigpt/internal/text/bpe"
)

// Tokenizer is a vocabulary with its rules for splitting and merging text. It
// is safe for concurrent use.
//
// Any bytes, valid UTF-8 or not, decode to what was encoded, unless the
// tokenizer normalises text or changes the spaces beside an added token.
// Encoding fails on a byte for which the vocabulary has no token, unless a
// SentencePiece tokenizer has one for the unknown.
type Tokenizer bpe.Tokenizer

// Open reads the tokenizer in a Hugging Face model folder: tokenizer.json, or
// failing that the vocab.json and merges.txt of a GPT-2 or Qwen2 tokenizer. BOS,
// EOS and any further added tokens come from tokenizer_config.json. If the folder has no tokenizer, the
// error matches [fs.ErrNotExist]. In place of a folder it takes a .gguf file.
func Open(dir string) (*Tokenizer, error) {
	t, err := bpe.Open(dir)
	return (*Tokenizer)(t), err
}

// TrainOptions configures [Train].
type TrainOptions struct {
	// VocabularySize counts every token, the 256 bytes and <|endoftext|>
	// included, so 257 gives plain bytes. It is at most 1,048,576.
	VocabularySize int
}

// Train learns a tokenizer from documents, which it splits as GPT-2 does. Ids 0
// to 255 are the bytes, and the last id is <|endoftext|>, both BOS and EOS; in
// the documents that is ordinary text. The vocabulary is smaller than asked for
// if the text runs out of pairs, and no token has more than 256 bytes.
//
// The result depends neither on the order of the documents nor on the machine.
func Train(ctx context.Context, documents []string, options TrainOptions) (*Tokenizer, error) {
	t, err := bpe.Train(ctx, documents, options.VocabularySize)
	return (*Tokenizer)(t), err
}

func (t *Tokenizer) core() *bpe.Tokenizer { return (*bpe.Tokenizer)(t) }

// Encode returns the ids of text, in which the text of a special token stands
// for that token. It adds no BOS.
func (t *Tokenizer) Encode(text string) ([]int32, error) { return t.core().Encode(text) }

// EncodePlain is like [Tokenizer.Encode], but the text of a special token stays
// ordinary text. Use it for corpora and for what a user wrote in a chat.
func (t *Tokenizer) EncodePlain(text string) ([]int32, error) { return t.core().EncodePlain(text) }

// EncodePrompt is like [Tokenizer.Encode], but the result starts with what the
// tokenizer puts in front of a sequence (Llama's BOS), unless text already does.
func (t *Tokenizer) EncodePrompt(text string) ([]int32, error) { return t.core().EncodePrompt(text) }

// Decode joins the bytes of the tokens, special ones included. The result is
// not valid UTF-8 if the ids start or end inside a character. It lacks the
// space that a SentencePiece tokenizer puts before a text; for ids that continue
// a text, join what [Tokenizer.Token] returns.
func (t *Tokenizer) Decode(ids []int32) (string, error) { return t.core().Decode(ids) }

// Token returns the bytes of one token, which may be part of a character, and
// whether id has a token. It does not allocate.
func (t *Tokenizer) Token(id int32) (text string, ok bool) { return t.core().Token(id) }

// IsAdded reports whether id is an added token, special or not: one that is
// matched whole, before text is split and merged.
func (t *Tokenizer) IsAdded(id int32) bool { return t.core().IsAdded(id) }

// Size is the highest id plus one.
func (t *Tokenizer) Size() int { return t.core().Size() }

// BOS returns the token that begins a sequence, if there is one.
func (t *Tokenizer) BOS() (int32, bool) { return t.core().BOS() }

// EOS returns the token that ends a sequence, if there is one.
func (t *Tokenizer) EOS() (int32, bool) { return t.core().EOS() }

// Save writes the tokenizer into dir, which it creates if need be, in the form
// that [Open] and transformers read. An opened tokenizer's files are written as
// they were, chat templates included, except that tokenizer.json gains the added
// tokens that only the other files declared. Each file is replaced atomically, and no
// other file in dir is touched.
func (t *Tokenizer) Save(dir string) error { return t.core().Save(dir) }

// SplitPrompt is [Tokenizer.EncodePrompt] for text that may end inside a token.
// It returns the ids that no further text could change, and the rest of the
// (normalised) text: the last word, or more where its start could still move,
// as in "we'l", with any space that the tokenizer puts before it. The rest never reaches into an added token.
func (t *Tokenizer) SplitPrompt(text string) (stable []int32, unstable string, err error) {
	return t.core().SplitPrompt(text)
}
