package testmodel

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/format/gguf"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
)

// The ids of a test tokenizer. Those below EOS are the bytes of that value.
const (
	EOS        = 256
	FirstPiece = 257
)

const eosText = "<|endoftext|>"

// WriteTokenizer puts a tokenizer in dir that encodes text byte by byte. The
// pieces get the ids from FirstPiece on, for a model to generate.
func WriteTokenizer(dir string, pieces ...string) error {
	type object = map[string]any
	vocabulary := map[string]int{eosText: EOS}
	for b := range 256 {
		vocabulary[string(bpe.AppendSpelling(nil, string([]byte{byte(b)})))] = b
	}
	for i, piece := range pieces {
		vocabulary[string(bpe.AppendSpelling(nil, piece))] = FirstPiece + i
	}
	byteLevel := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true}
	return errors.Join(
		writeJSON(filepath.Join(dir, "tokenizer.json"), object{
			"version":       "1.0",
			"added_tokens":  []object{{"id": EOS, "content": eosText, "special": true}},
			"pre_tokenizer": byteLevel,
			"decoder":       byteLevel,
			"model":         object{"type": "BPE", "vocab": vocabulary, "merges": []string{}},
		}),
		writeJSON(filepath.Join(dir, "tokenizer_config.json"), object{"eos_token": eosText}),
	)
}

// WriteSentencePiece is WriteTokenizer with Llama 2's rules and no BOS. The id after
// the pieces is that of a space.
func WriteSentencePiece(dir string, pieces ...string) error {
	var tokens []string
	for b := range 256 {
		tokens = append(tokens, fmt.Sprintf("<0x%02X>", b))
	}
	for _, piece := range slices.Concat([]string{eosText}, pieces, []string{" "}) {
		tokens = append(tokens, strings.ReplaceAll(piece, " ", "▁"))
	}
	tok, err := bpe.FromGGUF(gguf.Metadata{
		"tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.scores": make([]float32, len(tokens)),
		"tokenizer.ggml.bos_token_id": int32(-1), "tokenizer.ggml.eos_token_id": int32(EOS), "tokenizer.ggml.add_bos_token": false,
	})
	if err != nil {
		return err
	}
	return tok.Save(dir)
}

func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}
