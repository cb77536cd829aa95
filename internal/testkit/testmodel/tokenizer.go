package testmodel

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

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

func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}
