package repl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

// setting is an option under the name of its flag. Its value points into a Session.
type setting struct {
	name  string
	value any
}

func (s *Session) settings() (settings []setting) {
	for _, option := range sampling.Options {
		value := option.Pointer(&s.options)
		if value == &s.options.Seeds { // each reply takes the next
			value = &s.seed
		}
		settings = append(settings, setting{option.Name, value})
	}
	return append(settings, setting{"heal", &s.heal}, setting{"threshold", &s.threshold})
}

func (s *Session) settingNames() (names []string) {
	for _, option := range s.settings() {
		names = append(names, option.name)
	}
	return names
}

func (s *Session) set(_ context.Context, argument string) error {
	name, value := cutWord(strings.TrimSpace(argument))
	if name == "" {
		return s.showSettings(s.settings())
	}
	name = strings.ReplaceAll(strings.TrimLeft(name, "-"), "_", "-")
	at := slices.Index(s.settingNames(), name)
	if at < 0 {
		if near := nearest(name, s.settingNames()); near != "" {
			return fmt.Errorf("there is no option %q; did you mean %s?", name, near)
		}
		return fmt.Errorf("there is no option %.40q; /set lists them", name)
	}
	if value = strings.TrimSpace(value); value == "" {
		return s.showSettings(s.settings()[at : at+1])
	}
	changed := *s
	if err := changed.settings()[at].parse(value); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if err := changed.checkSettings(); err != nil {
		return err
	}
	*s = changed
	s.out.notef("%s is now %s.", name, s.settings()[at])
	if name == "stop" && strings.Contains(value, `\`) && !strings.Contains(value, `"`) {
		s.out.notef(`A backslash is plain text, except in double quotes as in /stop "\n".`)
	}
	return nil
}

func (s *Session) checkSettings() error {
	switch {
	case s.heal && s.history.isChat():
		return errors.New("a chat message is never cut inside a word, so there is nothing to heal; start with --chat=false")
	case s.heal && s.options.Schema != nil:
		return errors.New("healing writes text that the schema does not check; start without --json-schema")
	case s.options.Speculate == inference.SpeculateDraft && !s.config.HasDraft:
		return errors.New("there is no draft model; start with --draft, or use lookup")
	case s.threshold < 0 || s.threshold > 1:
		return fmt.Errorf("the threshold must be from 0 to 1, not %v", s.threshold)
	}
	return s.options.Validate()
}

func (s *Session) showSettings(settings []setting) error {
	var text strings.Builder
	values := map[string]any{}
	for _, option := range settings {
		fmt.Fprintf(&text, "%-20s%s\n", option.name, option)
		values[strings.ReplaceAll(option.name, "-", "_")] = option.value
	}
	return s.out.result(map[string]any{"options": values}, text.String())
}

func (o setting) parse(text string) (err error) {
	want := "a whole number"
	switch value := o.value.(type) {
	case *int:
		*value, err = strconv.Atoi(text)
	case *float64:
		want = "a finite number"
		if *value, err = strconv.ParseFloat(text, 64); math.IsInf(*value, 0) || math.IsNaN(*value) {
			err = strconv.ErrRange
		}
	case *bool:
		return parseSwitch(value, text)
	case *inference.Overflow:
		*value = inference.Overflow(text)
	case *inference.Speculation:
		*value = inference.Speculation(text)
	case **uint64:
		want = `a whole number from 0 up, or "random"`
		if *value = nil; text != "random" {
			*value = new(uint64)
			**value, err = strconv.ParseUint(text, 10, 64)
		}
	case *[]string:
		want = `words and quoted strings such as "\n", or "none"`
		*value, err = parseStrings(text)
	case *map[int32]float64:
		want = `pairs of an id and a number such as 13=-100, or "none"`
		if *value = nil; text != "none" {
			err = (*sampling.Biases)(value).Set(text)
		}
	}
	if err != nil {
		return fmt.Errorf("give %s, not %.40q", want, text)
	}
	return nil
}

func (o setting) String() string {
	switch value := o.value.(type) {
	case *int:
		return strconv.Itoa(*value)
	case *float64:
		return fmt.Sprint(*value)
	case *bool:
		return map[bool]string{true: "on", false: "off"}[*value]
	case *inference.Overflow:
		return string(*value)
	case *inference.Speculation:
		return cmp.Or(string(*value), "default")
	case **uint64:
		if *value == nil {
			return "random"
		}
		return fmt.Sprint(**value)
	case *map[int32]float64:
		return cmp.Or((*sampling.Biases)(value).String(), "none")
	case *[]string:
		if len(*value) > 0 {
			list := fmt.Sprintf("%q", *value)
			return list[1 : len(list)-1]
		}
	}
	return "none"
}

func parseSwitch(value *bool, text string) error {
	if !slices.Contains([]string{"on", "true", "off", "false"}, text) {
		return fmt.Errorf("give on or off, not %.40q", text)
	}
	*value = text == "on" || text == "true"
	return nil
}

func parseStrings(text string) (list []string, err error) {
	if text == "none" {
		return nil, nil
	}
	for text != "" {
		word, _ := cutWord(text)
		if text[0] == '"' {
			if word, err = strconv.QuotedPrefix(text); err != nil {
				return nil, err
			}
		}
		list, text = append(list, unquote(word)), strings.TrimSpace(text[len(word):])
	}
	return list, nil
}

// unquote reads text in double quotes as a Go string, and leaves any other as it is.
func unquote(text string) string {
	if inside, err := strconv.Unquote(text); err == nil && text[0] == '"' {
		return inside
	}
	return text
}
