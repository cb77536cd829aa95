package training

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

type setting struct {
	key, value string
	line       int // 0 when not from a file
}

// With returns c changed by settings of the form "key=value", and validated.
// Under a cosine, fewer steps shorten the warm-up and eval_every too, unless those are also set.
func (c Config) With(settings ...string) (Config, error) {
	c, err := c.withUnchecked(settings)
	if err != nil {
		return Config{}, err
	}
	return c, c.Validate()
}

func (c Config) withUnchecked(settings []string) (Config, error) {
	parsed := make([]setting, len(settings))
	for i, text := range settings {
		key, value, ok := strings.Cut(text, "=")
		if !ok {
			return Config{}, badOption("the setting %q is not of the form KEY=VALUE, as in layers=6", text)
		}
		parsed[i] = setting{key: strings.TrimSpace(key), value: strings.TrimSpace(value)}
	}
	c, err := c.apply(parsed)
	if err != nil {
		return Config{}, optionError{err}
	}
	return c.settled(), nil
}

func (c Config) apply(settings []setting) (Config, error) {
	before := c
	// The architecture goes first, since it decides which keys there are.
	for _, s := range settings {
		if s.key == "architecture" {
			_ = c.set(s.key, s.value) // any text is taken
		}
	}
	if c.Architecture != before.Architecture {
		c = c.withOwnSettings(c.Architecture.Settings())
	}
	for _, s := range settings {
		if s.key == "architecture" {
			continue
		}
		if err := c.set(s.key, s.value); err != nil && s.line > 0 {
			return Config{}, fmt.Errorf("line %d: %w", s.line, err)
		} else if err != nil {
			return Config{}, err
		}
	}
	return c.followSettings(before, settings)
}

// configKeys has the key of each field of Config up to Settings, in order.
func configKeys() []string {
	var keys []string
	for field := range reflect.TypeFor[Config]().Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); field.IsExported() && field.Name != "Settings" {
			keys = append(keys, key)
		}
	}
	return keys
}

func (c *Config) set(key, text string) error {
	index := slices.Index(configKeys(), key)
	if index < 0 && key == presetKey {
		return errors.New("only a config file has the key preset; choose one with --config")
	} else if index < 0 && slices.Contains(c.ownKeys(), key) {
		return c.setOwn(key, text)
	} else if index < 0 {
		return fmt.Errorf("unknown config key %.60q; did you mean %s?", key, c.nearestKey(key))
	}
	field := reflect.ValueOf(c).Elem().Field(index)
	if wanted := parseInto(field, text); wanted != "" {
		return fmt.Errorf("%s must be %s, not %.60q", key, wanted, text)
	}
	if usual := reflect.ValueOf(c.explicit()).Field(index); !usual.Equal(field) { // so a 0 is never taken for the default
		return fmt.Errorf("%s cannot be %.60q; leave it out, or set its default of %v", key, text, usual)
	}
	return nil
}

// parseInto stores text in field, or says what it should have been.
func parseInto(field reflect.Value, text string) (wanted string) {
	text = strings.ToLower(text)
	number, err := strconv.ParseFloat(text, 64)
	whole := err == nil && number == math.Trunc(number) && math.Abs(number) < 1<<53 // 1e3 is whole too
	switch field.Kind() {
	case reflect.String:
		field.SetString(text)
	case reflect.Bool:
		yes := slices.Contains([]string{"true", "yes", "on"}, text)
		if !yes && !slices.Contains([]string{"false", "no", "off"}, text) {
			return "true or false"
		}
		field.SetBool(yes)
	case reflect.Float64:
		if err != nil {
			return "a number such as 0.001 or 1e-3"
		}
		field.SetFloat(number)
	case reflect.Int:
		if !whole {
			return "a whole number such as 1000"
		}
		field.SetInt(int64(number))
	default:
		if exact, err := strconv.ParseUint(text, 10, 64); err == nil {
			field.SetUint(exact)
		} else if whole && number >= 0 {
			field.SetUint(uint64(number))
		} else {
			return "a whole number from 0 to 2^64-1"
		}
	}
	return ""
}

// synonyms are what nanoGPT and transformers call our keys.
var synonyms = [][2]string{
	{"vocab_size", "vocabulary_size"}, {"block_size", "context_length"}, {"context", "context_length"},
	{"n_embd", "width"}, {"hidden_size", "width"}, {"n_layer", "layers"}, {"n_head", "heads"},
	{"num_hidden_layers", "layers"}, {"num_attention_heads", "heads"}, {"intermediate_size", "mlp_width"},
	{"max_iters", "steps"}, {"num_train_epochs", "epochs"}, {"batch", "batch_size"}, {"gradient_accumulation_steps", "accumulation"},
	{"lr", "learning_rate"}, {"min_lr", "decay_to"}, {"warmup", "warmup_steps"}, {"grad_clip", "clip_norm"},
	{"eval_interval", "eval_every"}, {"optim", "optimizer"}, {"optimiser", "optimizer"}, {"lr_scheduler_type", "schedule"},
	{"r", "lora_rank"}, {"rank", "lora_rank"}, {"lora_r", "lora_rank"}, {"alpha", "lora_alpha"},
}

func (c Config) nearestKey(unknown string) string {
	unknown = strings.ToLower(unknown[:min(len(unknown), 60)])
	var spellings [][2]string
	for _, key := range slices.Concat(configKeys(), c.ownKeys(), []string{presetKey}) {
		spellings = append(spellings, [2]string{key, key})
	}
	return slices.MinFunc(append(spellings, synonyms...), func(a, b [2]string) int {
		return levenshtein.ComputeDistance(unknown, a[0]) - levenshtein.ComputeDistance(unknown, b[0])
	})[1]
}

// difference describes the first key in which other departs from c, if any.
func (c Config) difference(other Config) string {
	c, other = c.explicit(), other.explicit()
	for i, key := range configKeys() {
		if was, is := reflect.ValueOf(c).Field(i), reflect.ValueOf(other).Field(i); !was.Equal(is) {
			return fmt.Sprintf("%s %v, not %v", key, was, is)
		}
	}
	return c.ownDifference(other)
}
