package training

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// ownSettings are the keys of a registered architecture, with the defaults of those that c leaves out.
func (c Config) ownSettings() map[string]any {
	settings, _ := c.parseOwnSettings() // Validate reports it
	return settings
}

func (c Config) parseOwnSettings() (map[string]any, error) {
	settings := c.Architecture.Settings()
	if c.Settings == "" {
		return settings, nil
	}
	decoder := json.NewDecoder(strings.NewReader(c.Settings))
	decoder.UseNumber()
	err := decoder.Decode(&settings)
	return settings, err
}

func (c Config) withOwnSettings(settings map[string]any) Config {
	if c.Settings = ""; len(settings) > 0 {
		text, _ := json.Marshal(settings) // they came from JSON, or setOwn checked them
		c.Settings = string(text)
	}
	return c
}

func (c Config) ownKeys() []string { return slices.Sorted(maps.Keys(c.Architecture.Settings())) }

func (c Config) checkOwnKeys() error {
	if _, err := c.parseOwnSettings(); err != nil {
		return fmt.Errorf("the Settings must be a JSON object: %w", err)
	}
	for _, key := range c.ownKeys() {
		if key == presetKey || slices.Contains(configKeys(), key) {
			return fmt.Errorf("the architecture %s has a key %s, which every config has already; rename it", c.Architecture, key)
		}
	}
	return nil
}

func (c *Config) setOwn(key, text string) error {
	value := reflect.New(reflect.TypeOf(c.Architecture.Settings()[key])).Elem()
	wanted := parseInto(value, text)
	if value.Kind() == reflect.String {
		value.SetString(text) // its case may matter
	}
	if _, err := json.Marshal(value.Interface()); err != nil {
		wanted = "a finite number"
	}
	if wanted != "" {
		return fmt.Errorf("%s must be %s, not %.60q", key, wanted, text)
	}
	settings := c.ownSettings()
	settings[key] = value.Interface()
	*c = c.withOwnSettings(settings)
	return nil
}

// ownDifference is Config.difference for those keys.
func (c Config) ownDifference(other Config) string {
	was, is := c.ownSettings(), other.ownSettings()
	for _, key := range c.ownKeys() {
		// One may be a json.Number and the other a default.
		before, _ := json.Marshal(was[key])
		if after, _ := json.Marshal(is[key]); string(before) != string(after) {
			return fmt.Sprintf("%s %v, not %v", key, was[key], is[key])
		}
	}
	return ""
}
