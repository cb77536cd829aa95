package inference

import (
	"reflect"

	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/grammar"
)

// A Schema holds output to JSON of some shape; see Options.Schema. Goroutines may share it.
type Schema grammar.Grammar

// NewSchema compiles a JSON Schema, of which {"type": "object"} allows any object. It refuses one
// that is invalid, that no value satisfies or that has a keyword which it cannot enforce, and
// says where. It never fetches a $ref.
func NewSchema(text []byte) (*Schema, error) {
	compiled, err := grammar.FromSchema(text)
	return (*Schema)(compiled), err
}

func (o *Options) checkSchema() error {
	switch {
	case o.Schema == nil:
	case reflect.ValueOf(o.Schema).Elem().IsZero():
		return badOption("the Schema is empty; get one from NewSchema")
	case len(o.Stop) > 0:
		return badOption("a stop string could cut the JSON short, so it cannot go with a schema; drop one of them")
	case o.IgnoreEOS:
		return badOption("a schema ends the text itself, so EOS cannot be ignored; drop one of them")
	}
	return nil
}

// grammarVocabulary takes tens of milliseconds, so it waits for the first schema.
func (v *vocabulary) grammarVocabulary() *grammar.Vocabulary {
	tokens, special := make([]string, v.size), map[int32]bool{}
	for id := range tokens {
		tokens[id], _ = v.text(int32(id))
	}
	for _, added := range (*bpe.Tokenizer)(v.tokenizer).AddedTokens() {
		special[added.ID] = added.Special
	}
	return grammar.NewVocabulary(tokens, func(id int32) bool { return special[id] }, v.eos)
}
