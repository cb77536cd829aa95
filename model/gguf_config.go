package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/format/gguf"
)

const architectureKey = "general.architecture"

// A ggufForm is how llama.cpp's files spell a family. Its metadata is translated to and from
// the keys of config.json, so that one reader checks both.
type ggufForm struct {
	architecture string
	// names are pairs of a part of a tensor's name in transformers, and in GGUF.
	names []string
	// keys pairs a key of GGUF, without its architecture, with that of config.json.
	keys map[string]string
	// repair, if set, mends a converter's known faults before anything is read.
	repair func(g ggufKeys)
	// decode and encode, if set, translate what is more than a change of name.
	decode func(g ggufKeys, object keys)
	encode func(g ggufKeys, c Config)

	// interleaved says that the two halves of each query and key head alternate, row by row.
	interleaved bool
	// needsHead says that llama.cpp wants a head even if it is tied.
	needsHead bool
}

// ggufKeys is metadata, whose keys are given without the architecture.
type ggufKeys struct {
	Metadata gguf.Metadata
	prefix   string
	tensors  []string
}

func (g ggufKeys) has(key string) bool { return g.Metadata[g.prefix+key] != nil }

func (g ggufKeys) hasTensor(name string) bool { return slices.Contains(g.tensors, name) }

func (g ggufKeys) number(key string, fallback float64) float64 {
	if value, ok := g.Metadata.Float(g.prefix + key); ok {
		return value
	}
	return fallback
}

// value is as config.json would have it.
func (g ggufKeys) value(key string) any {
	if whole, ok := g.Metadata.Int(g.prefix + key); ok {
		return json.Number(strconv.Itoa(whole))
	} else if number, ok := g.Metadata.Float(g.prefix + key); ok {
		return decimal(number)
	}
	return g.Metadata[g.prefix+key]
}

// set takes a value of config.json, and gives it the width that llama.cpp asks for.
func (g ggufKeys) set(key string, value any) {
	switch v := value.(type) {
	case nil:
		return
	case int:
		value = uint32(v)
	case json.Number:
		number, _ := v.Float64()
		if value = float32(number); !strings.ContainsAny(string(v), ".e") {
			value = uint32(number)
		}
	}
	g.Metadata[g.prefix+key] = value
}

func ggufFamily(metadata gguf.Metadata) (family, error) {
	name, _ := metadata.String(architectureKey)
	var known []string
	for _, f := range ownFamilies() {
		if f.gguf.architecture == name {
			return f, nil
		} else if !slices.Contains(known, f.gguf.architecture) {
			known = append(known, f.gguf.architecture)
		}
	}
	return family{}, fmt.Errorf("the architecture %.40q is not supported; use a model of %s", name, human.Or(known))
}

// unsupportedGGUFKeys change the arithmetic unless they are 0.
var unsupportedGGUFKeys = []string{
	"expert_count", "final_logit_softcapping", "attn_logit_softcapping", "attention.max_alibi_bias", "attention.clamp_kqv", "pooling_type",
}

// configFromGGUF returns the keys of config.json. ropeFactors is the tensor that divides RoPE's frequencies, if any.
func configFromGGUF(metadata gguf.Metadata, tensors []string, vocabulary int, ropeFactors []float32) (keys, error) {
	f, err := ggufFamily(metadata)
	if err != nil {
		return nil, err
	}
	g := ggufKeys{maps.Clone(metadata), f.gguf.architecture + ".", tensors}
	if f.gguf.repair != nil {
		f.gguf.repair(g)
	}
	for _, key := range unsupportedGGUFKeys {
		if g.number(key, 0) != 0 {
			return nil, fmt.Errorf("%s%s is not supported; use a model without it", g.prefix, key)
		}
	}
	if causal, given := metadata.Bool(g.prefix + "attention.causal"); given && !causal {
		return nil, errors.New("it is a model for embeddings, which writes no text; use a language model")
	}
	object := keys{
		"model_type": f.modelType, "vocab_size": vocabulary, "tie_word_embeddings": !g.hasTensor("output.weight"),
		"eos_token_id": endTokens(metadata), "bos_token_id": nil,
	}
	if bos, ok := metadata.Int("tokenizer.ggml.bos_token_id"); ok {
		object["bos_token_id"] = bos
	}
	for from, to := range f.gguf.keys {
		if value := g.value(from); value != nil {
			object[to] = value
		}
	}
	if f.gguf.decode != nil {
		f.gguf.decode(g, object)
	}
	if err := decodeGGUFRoPE(g, object, ropeFactors); err != nil {
		return nil, err
	}
	return reread(object)
}

// reread gives values the types that they have when read from a file.
func reread(object keys) (keys, error) {
	text, err := json.Marshal(object)
	if err != nil {
		return nil, errors.New("a setting is not a finite number; download or convert the model again")
	}
	return parseKeys(text)
}

// turnEnds are special tokens that end a reply, which a file's one EOS id often leaves out.
var turnEnds = []string{"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>"}

func endTokens(metadata gguf.Metadata) []int32 {
	ids := []int32{}
	add := func(id int32) {
		if len(ids) <= maxListedIDs && !slices.Contains(ids, id) { // one too many is enough to be refused
			ids = append(ids, id)
		}
	}
	for _, role := range []string{"eos", "eot", "eom"} {
		if id, ok := metadata.Int("tokenizer.ggml." + role + "_token_id"); ok {
			add(int32(id))
		}
	}
	if listed, ok := metadata[eosListKey].([]int32); ok { // which is whole
		for _, id := range listed {
			add(id)
		}
		return ids
	}
	tokens, _ := metadata["tokenizer.ggml.tokens"].([]string)
	for id, token := range tokens {
		if strings.HasPrefix(token, "<") && slices.Contains(turnEnds, token) {
			add(int32(id))
		}
	}
	return ids
}

// eosListKey is Ollama's.
const eosListKey = "tokenizer.ggml.eos_token_ids"

// samplingKeys pairs the keys of GGUF with those of generation_config.json.
var samplingKeys = map[string]string{
	"temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p", "penalty_repeat": "repetition_penalty",
}

const samplingPrefix = "general.sampling."

func generationFromGGUF(metadata gguf.Metadata) keys {
	object := keys{}
	for from, to := range samplingKeys {
		if value := (ggufKeys{Metadata: metadata, prefix: samplingPrefix}).value(from); value != nil {
			object[to], object["do_sample"] = value, true
		}
	}
	return object
}

// ggufMetadata adds the model's keys to those of its tokenizer. It refuses a setting that a
// reader of the file would not get back.
func (m *Model) ggufMetadata(metadata gguf.Metadata, tensors []string) error {
	c, form := m.config, m.config.family().gguf
	object, err := reread(c.family().encode(c))
	if err != nil {
		return err
	}
	g := ggufKeys{metadata, form.architecture + ".", tensors}
	metadata[architectureKey] = form.architecture
	g.set("vocab_size", c.VocabularySize)
	for to, from := range form.keys {
		g.set(to, object[from])
	}
	if form.encode != nil {
		form.encode(g, c)
	}
	encodeGGUFRoPE(g, object)
	m.encodeGGUFGeneration(metadata)

	again, err := configFromGGUF(metadata, tensors, c.VocabularySize, nil)
	if err != nil {
		return err
	}
	kept, err := decodeConfig(again)
	if err == nil {
		again, err = reread(kept.family().encode(kept))
	}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		harmless := strings.Contains(key, "drop") || key == "rotary_pct" || key == layerTypesKey && c.windows.size == 0 || key == scalingKey && g.hasTensor(ropeFactorsName)
		if err == nil && !harmless && !sameSetting(object[key], again[key]) {
			err = fmt.Errorf("llama.cpp's %s has no way to say %s = %s; export to a folder instead", form.architecture, key, (&keyReader{keys: object}).shown(key))
		}
	}
	return err
}

func sameSetting(a, b any) bool {
	if x, ok := asNumber(a); ok {
		y, ok := asNumber(b)
		return ok && float32(x) == float32(y)
	}
	if x, ok := a.(map[string]any); ok {
		y, _ := b.(map[string]any)
		return maps.EqualFunc(x, y, sameSetting)
	}
	return reflect.DeepEqual(a, b) || b == nil && a == false
}

func (m *Model) encodeGGUFGeneration(metadata gguf.Metadata) {
	for to, from := range samplingKeys {
		if value, ok := asNumber(m.generationKeys[from]); ok && from == "top_k" {
			metadata[samplingPrefix+to] = int32(value)
		} else if ok {
			metadata[samplingPrefix+to] = float32(value)
		}
	}
	// llama.cpp has three places for them. A fine-tune's end of a turn is the last.
	ids := slices.Clone(m.config.EOS)
	if eos, ok := metadata.Int("tokenizer.ggml.eos_token_id"); ok {
		ids = slices.Insert(slices.DeleteFunc(ids, func(id int32) bool { return int(id) == eos }), 0, int32(eos))
	}
	if len(ids) == 0 {
		return
	}
	slices.Reverse(ids[1:])
	for i, role := range []string{"eos", "eot", "eom"}[:min(len(ids), 3)] {
		metadata["tokenizer.ggml."+role+"_token_id"] = uint32(ids[i])
	}
	metadata[eosListKey] = ids
}
