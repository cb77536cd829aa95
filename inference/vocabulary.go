package inference

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/minigpt-go/minigpt/internal/compute/sampling"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/grammar"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// vocabulary is what the model and its optional tokenizer say about ids.
type vocabulary struct {
	size      int
	tokenizer *tokenizer.Tokenizer
	// unused ids have a row in the model but no token.
	unused []int32
	eos    []int32
	// starts are the ids that an empty prompt could start from, the best first.
	starts []int32
	// forGrammars needs a tokenizer.
	forGrammars func() *grammar.Vocabulary
}

func newVocabulary(config model.Config, tok *tokenizer.Tokenizer) *vocabulary {
	v := &vocabulary{size: config.VocabularySize, tokenizer: tok}
	v.forGrammars = sync.OnceValue(v.grammarVocabulary)
	bos, eos := slices.Clone(config.BOS), slices.Clone(config.EOS)
	if tok != nil {
		if id, ok := tok.BOS(); ok {
			bos = append(bos, id)
		}
		if id, ok := tok.EOS(); ok {
			eos = append(eos, id)
		}
		v.eos = eos
		for id := range int32(v.size) {
			if _, ok := tok.Token(id); !ok {
				v.unused = append(v.unused, id)
			}
		}
	}
	v.starts = slices.DeleteFunc(slices.Concat(bos, eos), func(id int32) bool { return !v.contains(id) })
	return v
}

func (v *vocabulary) contains(id int32) bool { return id >= 0 && int(id) < v.size }

// text is a token's bytes, and whether the id may be generated.
func (v *vocabulary) text(id int32) (string, bool) {
	if v.tokenizer == nil || !v.contains(id) {
		return "", v.contains(id)
	}
	return v.tokenizer.Token(id)
}

// dropsSpace reports whether what follows prompt is a text of its own, before which the tokenizer has put a space.
func (v *vocabulary) dropsSpace(prompt []int32, isReply bool) bool {
	isEmpty := len(prompt) == 1 && slices.Contains(v.starts, prompt[0])
	return (isReply || isEmpty) && (*bpe.Tokenizer)(v.tokenizer).StripsSpace()
}

func (v *vocabulary) maskUnused(logits []float32) {
	for _, id := range v.unused {
		logits[id] = sampling.Masked
	}
}

// prepare returns checked copies of the prompts, none of them empty.
func (v *vocabulary) prepare(prompts [][]int32) ([][]int32, error) {
	prepared := make([][]int32, len(prompts))
	for i, prompt := range prompts {
		if len(prompt) == 0 {
			if len(v.starts) == 0 {
				return nil, errors.New("the model has no BOS or EOS token to start an empty prompt from; give it some text")
			}
			prompt = v.starts[:1]
		}
		for _, id := range prompt {
			if !v.contains(id) {
				return nil, fmt.Errorf("prompt %d has the token id %d, but the model's are from 0 to %d; use the model's own tokenizer",
					i+1, id, v.size-1)
			}
		}
		prepared[i] = slices.Clip(slices.Clone(prompt))
	}
	return prepared, nil
}

// likeliest returns up to count tokens, the lower id first among equals. total is the logits' LogSumExp.
func (v *vocabulary) likeliest(logits []float32, total float64, count int) []TokenLogProb {
	if count == 0 {
		return nil
	}
	top, floor := make([]TokenLogProb, 0, count+1), sampling.Masked
	for id, logit := range logits {
		if !(logit > floor) {
			continue
		}
		if _, ok := v.text(int32(id)); ok {
			at, logProb := len(top), float64(logit)-total
			for at > 0 && top[at-1].LogProb < logProb {
				at--
			}
			if top = slices.Insert(top, at, TokenLogProb{int32(id), logProb})[:min(len(top)+1, count)]; len(top) == count {
				floor = logits[top[count-1].ID]
			}
		}
	}
	return top
}
