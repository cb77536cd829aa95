package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/minigpt-go/minigpt/model/nn"
)

var registry struct {
	sync.RWMutex
	families []family
}

// registration is what [Register] was given, without the type of its settings.
type registration struct {
	defaults map[string]any
	// complete checks settings, and returns all of them in their fields' types.
	complete func(settings map[string]any) (map[string]any, error)
	define   func(*nn.Params, Config) (nn.Forward, error)
}

const biasKey, fingerprintKey = "bias", "minigpt_fingerprint"

// validName is of an architecture or a setting. Config files ignore case, so there are no capitals.
var validName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,63}$`)

// Register adds an architecture, which then trains, saves, opens and generates as any other does.
// It refuses a name that is taken.
//
// S is a struct of the family's own config keys, each an int, float64, bool or string with a json
// tag; struct{} has none. They are saved in config.json.
//
// define declares the layers for a Config whose defaults are filled in. It is called several
// times for each model, and must declare the same each time. Its error refuses the config.
func Register[S any](name Architecture, defaults S, define func(*nn.Params, Config, S) (nn.Forward, error)) error {
	if !validName.MatchString(string(name)) || define == nil {
		return fmt.Errorf("the architecture %.70q needs a function, and a name of up to 64 small letters, digits and underscores", name)
	}
	r, err := newRegistration(defaults, define)
	if err == nil {
		_, err = r.complete(r.defaults)
	}
	if err != nil {
		return fmt.Errorf("the settings of %s: %w", name, err)
	}
	registry.Lock()
	defer registry.Unlock()
	for _, f := range append(ownFamilies(), registry.families...) {
		if f.architecture == name || f.modelType == string(name) {
			return fmt.Errorf("there is already an architecture %s; choose another name", name)
		}
	}
	registry.families = append(registry.families, r.family(name))
	return nil
}

// Settings returns the config keys that an architecture was registered with, and their defaults.
func (a Architecture) Settings() map[string]any {
	if r := (Config{Architecture: a}).family().registered; r != nil {
		return maps.Clone(r.defaults)
	}
	return nil
}

func newRegistration[S any](defaults S, define func(*nn.Params, Config, S) (nn.Forward, error)) (*registration, error) {
	byKey, err := settingsOf(defaults)
	parse := func(settings map[string]any) (S, error) {
		parsed := defaults
		for _, key := range slices.Sorted(maps.Keys(settings)) {
			if _, known := byKey[key]; !known {
				return parsed, fmt.Errorf("there is no setting %.70q", key)
			}
		}
		text, err := json.Marshal(settings)
		if err != nil {
			return parsed, err
		}
		err = json.Unmarshal(text, &parsed)
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = fmt.Errorf("%s must be of the type %v, not a JSON %.40s", wrong.Field, wrong.Type, wrong.Value)
		}
		return parsed, err
	}
	return &registration{
		defaults: byKey,
		complete: func(settings map[string]any) (map[string]any, error) {
			parsed, err := parse(settings)
			if err != nil {
				return nil, err
			}
			return settingsOf(parsed)
		},
		define: func(p *nn.Params, c Config) (nn.Forward, error) {
			parsed, err := parse(c.Settings)
			if err != nil {
				return nil, err
			}
			forward, err := define(p, c, parsed)
			if forward == nil {
				err = cmp.Or(err, errors.New("its definition returns no Forward"))
			}
			return forward, err
		},
	}, err
}

// settingsOf lists a struct's fields by their keys.
func settingsOf(settings any) (map[string]any, error) {
	value := reflect.ValueOf(settings)
	if value.Kind() != reflect.Struct {
		return nil, fmt.Errorf("they must be a struct, not %T", settings)
	}
	byKey := map[string]any{}
	for field, v := range value.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if _, taken := byKey[key]; !field.IsExported() || !validName.MatchString(key) || taken || isSharedKey(key) {
			return nil, fmt.Errorf("%s must be exported, and have a json tag in small letters that config.json does not use already", field.Name)
		}
		switch v.Interface().(type) {
		case int, float64, bool, string:
			byKey[key] = v.Interface()
		default:
			return nil, fmt.Errorf("%s must be an int, float64, bool or string, not %v", field.Name, field.Type)
		}
	}
	return byKey, nil
}

// isSharedKey reports whether every config.json has or refuses a key.
func isSharedKey(key string) bool {
	_, isSize := encodeLlamaSizes(Config{})[key]
	return isSize || slices.Contains(refusedKeys, key) || slices.Contains([]string{
		biasKey, biasFreeKey, fingerprintKey, "model_type", "architectures", "vocab_size", "bos_token_id", "eos_token_id", "tie_word_embeddings",
		"dtype", "torch_dtype", "use_bidirectional_attention", "add_cross_attention", "is_causal",
	}, key)
}

// family stores the sizes under Llama's keys.
func (r *registration) family(name Architecture) family {
	return family{
		modelType: string(name), architecture: name, class: string(name), registered: r,
		validate: func(Config) error { return nil },
		complete: func(c *Config) {
			if settings, err := r.complete(c.Settings); err == nil { // Validate reports the others
				c.Settings = settings
			}
			c.MLPWidth = gatedMLPWidth(*c)
		},
		decode: func(file *keyReader) Config {
			c := decodeLlamaSizes(file, 2048)
			c.Bias, c.Settings = file.flag(biasKey, false), map[string]any{}
			for key := range r.defaults {
				if file.has(key) {
					c.Settings[key] = file.keys[key]
				}
			}
			return c
		},
		encode: func(c Config) keys {
			object := encodeLlamaSizes(c)
			object[biasKey] = c.Bias
			maps.Copy(object, c.Settings)
			return object
		},
	}
}

func (c Config) validateDefinition() error {
	if c.family().registered == nil {
		if len(c.Settings) > 0 {
			return fmt.Errorf("%s has no Settings; they are for a registered architecture", c.Architecture)
		}
		return nil
	}
	network, err := tryDefine(c)
	names := map[string]string{}
	for _, p := range network.Params {
		if other, taken := names[bareName(p.Name)]; taken {
			err = cmp.Or(err, fmt.Errorf("%s and %s are one name in a model's file; rename one", other, p.Name))
		}
		names[bareName(p.Name)] = p.Name
	}
	if err != nil {
		return fmt.Errorf("in the architecture %s, %w", c.Architecture, err)
	}
	return nil
}
