package model

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"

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
	c.EOS = r.tokenIDs(c.EOS, "eos_token_id", c.VocabularySize)
	if bos := r.tokenIDs(c.BOS, "bos_token_id", c.VocabularySize); len(bos) > 0 {
		c.BOS = bos[:1]
	}
	if r.err != nil {
		return fmt.Errorf("%s: %w", path, r.err)
	}
	return nil
}

func (m *Model) encodeGeneration() keys {
	object := keys{"bos_token_id": tokenIDsValue(m.config.BOS)}
	maps.Copy(object, m.generationKeys)
	object["eos_token_id"] = tokenIDsValue(m.config.EOS)
	return object
}
