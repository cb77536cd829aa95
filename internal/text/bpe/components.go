package bpe

import (
	"regexp"
	"slices"
)

const maxSplitters = 16

// component is a normalizer, pre-tokenizer, post-processor or decoder of
// tokenizer.json, with the fields of the types that we support.
type component struct {
	Type string `json:"type"`

	// Sequence
	Normalizers   []*component `json:"normalizers"`
	PreTokenizers []*component `json:"pretokenizers"`
	Processors    []*component `json:"processors"`
	Decoders      []*component `json:"decoders"`

	// ByteLevel, and Metaspace in older files
	AddPrefixSpace *bool `json:"add_prefix_space"`
	UseRegex       *bool `json:"use_regex"` // true if absent

	// Split
	Pattern  struct{ Regex, String *string } `json:"pattern"`
	Behavior string                          `json:"behavior"`
	Invert   bool                            `json:"invert"`

	// Metaspace
	Replacement   string `json:"replacement"`
	PrependScheme string `json:"prepend_scheme"`
	Split         *bool  `json:"split"` // true if absent

	// Prepend, Replace and Strip
	Prepend string `json:"prepend"`
	Content string `json:"content"`
	Start   uint   `json:"start"`
	Stop    uint   `json:"stop"`

	// Digits
	IndividualDigits bool `json:"individual_digits"`

	// TemplateProcessing
	Single        []struct{ SpecialToken, Sequence *struct{ ID string } } `json:"single"`
	SpecialTokens map[string]struct{ IDs []int32 }                        `json:"special_tokens"`
}

// steps lists what c does, with sequences flattened.
func (c *component) steps() []*component {
	if c == nil {
		return nil
	}
	if c.Type != "Sequence" {
		return []*component{c}
	}
	var steps []*component
	for _, child := range slices.Concat(c.Normalizers, c.PreTokenizers, c.Processors, c.Decoders) {
		steps = append(steps, child.steps()...)
	}
	return steps
}

func (t *Tokenizer) setNormalizer(d *definition) error {
	for _, step := range d.normalizer.steps() {
		if step.Type != "NFC" {
			return unsupported("the normalizer %.40q", step.Type)
		}
		t.nfc = true
	}
	return nil
}

func (t *Tokenizer) setSplitters(d *definition) error {
	steps := d.preTokenizer.steps()
	if len(steps) > maxSplitters {
		return unsupported("a sequence of more than %d pre-tokenizers", maxSplitters)
	}
	byteLevel := false
	for _, step := range steps {
		if byteLevel { // it would see the spelling of the bytes, not the text
			return unsupported("the pre-tokenizer %.40q after ByteLevel", step.Type)
		}
		switch step.Type {
		case "ByteLevel":
			byteLevel = true
			if step.AddPrefixSpace != nil && *step.AddPrefixSpace {
				return unsupported("the pre-tokenizer option add_prefix_space")
			}
			if step.UseRegex == nil || *step.UseRegex {
				t.splitters = append(t.splitters, handSplitters[gpt2Pattern])
			}
		case "Digits":
			t.splitters = append(t.splitters, digitSplitter(step.IndividualDigits))
		case "Split":
			s, err := step.splitter()
			if err != nil {
				return err
			}
			t.splitters = append(t.splitters, s)
		default:
			return unsupported("the pre-tokenizer %.40q", step.Type)
		}
	}
	if !byteLevel {
		return unsupported("a tokenizer without the ByteLevel pre-tokenizer or SentencePiece's spaces")
	}
	if d.byteFallback {
		return unsupported(`the model option "byte_fallback" with ByteLevel`)
	}
	return nil
}

func (c *component) splitter() (splitter, error) {
	var source string
	switch {
	case c.Pattern.Regex != nil:
		source = *c.Pattern.Regex
	case c.Pattern.String != nil:
		source = regexp.QuoteMeta(*c.Pattern.String)
	default:
		return splitter{}, damaged("a Split has no pattern")
	}
	hand, known := handSplitters[source]
	// The known patterns match everything, so keeping only matches drops nothing.
	keepsAll := c.Behavior == "Isolated" || (known && c.Behavior == "Removed" && c.Invert)
	if !keepsAll {
		return splitter{}, unsupported("the Split behavior %.40q", c.Behavior)
	}
	if known {
		return hand, nil
	}
	compiled, err := compilePattern(source)
	return splitter{pattern: compiled, source: source}, err
}

func checkDecoder(d *definition) error {
	for _, step := range d.decoder.steps() {
		if step.Type != "ByteLevel" {
			return unsupported("the decoder %.40q", step.Type)
		}
	}
	return nil
}

func (t *Tokenizer) setPromptPrefix(d *definition) error {
	templated := false
	for _, step := range d.postProcessor.steps() {
		switch {
		case step.Type == "ByteLevel": // changes only offsets
		case step.Type != "TemplateProcessing":
			return unsupported("the post-processor %.40q", step.Type)
		case templated:
			return unsupported("a second TemplateProcessing")
		default:
			templated = true
			if err := t.readTemplate(step); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *Tokenizer) readTemplate(template *component) error {
	const maxPrefixTokens = 64
	last := len(template.Single) - 1
	if last < 0 || template.Single[last].Sequence == nil {
		return unsupported("a TemplateProcessing that adds tokens after the text")
	}
	for _, item := range template.Single[:last] {
		if item.SpecialToken == nil {
			return unsupported("a TemplateProcessing that repeats the text")
		}
		ids := template.SpecialTokens[item.SpecialToken.ID].IDs
		unknown := func(id int32) bool { _, ok := t.Token(id); return !ok }
		if len(ids) == 0 || slices.ContainsFunc(ids, unknown) {
			return damaged("its TemplateProcessing adds %.40q, which is not a token", item.SpecialToken.ID)
		}
		if t.promptPrefix = append(t.promptPrefix, ids...); len(t.promptPrefix) > maxPrefixTokens {
			return unsupported("a TemplateProcessing that adds more than %d tokens", maxPrefixTokens)
		}
	}
	return nil
}
