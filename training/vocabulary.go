package training

import (
	"cmp"
	"fmt"

	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// LoadConfigForTokenizer is [LoadConfig] for a new model that uses the tokenizer in
// the folder dir. VocabularySize is that tokenizer's size, unless the preset, the file
// or a setting pads it, at most to the next multiple of 128.
func LoadConfigForTokenizer(dir, source string, settings ...string) (Config, error) {
	tok, err := borrowTokenizer(dir)
	if err != nil {
		return Config{}, err
	}
	config, err := loadLayers(cmp.Or(source, defaultPreset), filePreset, func(name string) (Config, error) {
		preset, err := loadNewModelPreset(name)
		if preset.checkHolds(tok) != nil {
			preset.VocabularySize = tok.Size()
		}
		return preset, err
	})
	if err == nil {
		config, err = config.withUnchecked(settings)
	}
	if err == nil {
		err = cmp.Or(config.checkHolds(tok), config.Validate())
	}
	return config, err
}

// checkHolds refuses a vocabulary_size that is not the tokenizer's, but for the
// padding that suits a GPU's matrix products.
func (c Config) checkHolds(tok *tokenizer.Tokenizer) error {
	const multiple = 128
	size := tok.Size()
	if c.VocabularySize < size || c.VocabularySize > (size+multiple-1)/multiple*multiple {
		return badOption("the tokenizer has %d tokens, so vocabulary_size cannot be %d; leave out that key or --tokenizer", size, c.VocabularySize)
	}
	return nil
}

// borrowTokenizer leaves behind the other model's settings, with which transformers
// would choose a tokenizer's class by the new model's architecture.
func borrowTokenizer(dir string) (*tokenizer.Tokenizer, error) {
	tok, err := tokenizer.Open(dir)
	if err == nil && !(*bpe.Tokenizer)(tok).KeepVocabulary() {
		return nil, fmt.Errorf("%s has no %s, which --tokenizer needs; load it in transformers and call save_pretrained", dir, tokenizerFile)
	}
	return tok, err
}

// givenTokenizer is nil for a run that learns its own.
func givenTokenizer(options Options) (*tokenizer.Tokenizer, error) {
	switch {
	case options.Init != "":
		return tokenizer.Open(options.Init)
	case options.Tokenizer == "":
		return nil, nil
	}
	tok, err := borrowTokenizer(options.Tokenizer)
	if err != nil {
		return nil, err
	}
	return tok, options.Config.checkHolds(tok)
}
