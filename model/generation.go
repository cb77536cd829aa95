package model

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

// SamplingDefaults are the sampling options that a model's publisher suggests.
// A nil field is not set.
type SamplingDefaults struct {
	Temperature, TopP, MinP, RepetitionPenalty *float64
	TopK                                       *int
}

// Sampling returns the options in generation_config.json, whatever its
// do_sample says.
func (m *Model) Sampling() SamplingDefaults {
	return decodeSampling(&keyReader{keys: m.generationKeys})
}

func decodeSampling(r *keyReader) (defaults SamplingDefaults) {
	for _, option := range sampling.Options {
		if option.Key == "" || !r.has(option.Key) {
			continue
		}
		if field, whole := option.Pointer(&defaults).(**int); !whole {
			option.Set(&defaults, new(r.number(option.Key, 0)))
		} else if value, ok := asInteger(r.keys[option.Key]); ok {
			*field = new(int(value))
		} else {
			defer r.mustBe(option.Key, "a whole number") // a key that is no number at all is named first
		}
	}
	return defaults
}

// readGeneration checks and keeps generation_config.json, which is optional.
func (m *Model) readGeneration(path string) error {
	object, err := readKeys(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	m.generationKeys = object
	r, c := &keyReader{keys: object}, &m.config
	decodeSampling(r)
	if eos := r.tokenIDs("eos_token_id", c.VocabularySize); len(eos) > 0 {
		c.EOS = eos
	}
	if bos := r.tokenIDs("bos_token_id", c.VocabularySize); len(bos) > 0 {
		c.BOS = bos[:1]
	}
	if r.err != nil {
		return fmt.Errorf("%s: %w", path, r.err)
	}
	if ignored := ignoredGenerationKeys(object); len(ignored) > 0 {
		m.warnings = append(m.warnings, fmt.Sprintf("%s sets %s, which minigpt does not apply; the text may differ from that of transformers",
			path, strings.Join(ignored, ", ")))
	}
	return nil
}

// unappliedKeys change which token transformers chooses, unless they have the value given here.
var unappliedKeys = map[string]float64{
	"bad_words_ids": unset, "begin_suppress_tokens": unset, "suppress_tokens": unset, "sequence_bias": unset,
	"force_words_ids": unset, "forced_bos_token_id": unset, "forced_eos_token_id": unset, "forced_decoder_ids": unset,
	"exponential_decay_length_penalty": unset, "stop_strings": unset, "watermarking_config": unset, "dola_layers": unset, "top_h": unset,
	"no_repeat_ngram_size": 0, "encoder_no_repeat_ngram_size": 0, "min_length": 0, "min_new_tokens": 0,
	"epsilon_cutoff": 0, "eta_cutoff": 0, "penalty_alpha": 0,
	"num_beams": 1, "typical_p": 1, "guidance_scale": 1, "encoder_repetition_penalty": 1,
}

// unset is for a key that only null or an empty list turns off.
const unset = -1

func ignoredGenerationKeys(object keys) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(unappliedKeys)), func(key string) bool {
		if list, ok := object[key].([]any); ok {
			return len(list) == 0
		}
		number, ok := asNumber(object[key])
		return object[key] == nil || (ok && number == unappliedKeys[key])
	})
}

func (m *Model) encodeGeneration() keys {
	object := keys{"bos_token_id": tokenIDsValue(m.config.BOS)}
	maps.Copy(object, m.generationKeys)
	object["eos_token_id"] = tokenIDsValue(m.config.EOS)
	return object
}
