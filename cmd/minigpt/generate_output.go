package main

import (
	"fmt"

	"github.com/minigpt-go/minigpt/cmd/minigpt/internal/repl"
	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/human"
)

const sampleSeparator = "---\n"

// samplePrinter prints samples in order although they are generated together: the
// earliest unfinished one streams, and the others wait their turn.
type samplePrinter struct {
	*streams
	json             bool
	echo             bool // each sample's text starts with its prompt
	prompts          []string
	samples, context int

	waiting map[int]*inference.Result
	current int
	// begun says that the current sample's turn has started, and printed how much
	// of its text is out.
	begun   bool
	printed int
}

func (p *samplePrinter) receive(chunk inference.Chunk) error {
	if p.waiting == nil {
		p.waiting = map[int]*inference.Result{}
	}
	p.waiting[chunk.Index] = chunk.Result
	for result := p.waiting[p.current]; result != nil; result = p.waiting[p.current] {
		if err := p.advance(result); err != nil || result.FinishReason == "" {
			return err
		}
		delete(p.waiting, p.current)
		p.current, p.begun, p.printed = p.current+1, false, 0
	}
	return nil
}

// advance prints what is new in the current sample.
func (p *samplePrinter) advance(r *inference.Result) error {
	text := r.Text[p.printed:]
	if !p.begun {
		p.warnOfLongPrompt(r)
		if p.echo {
			text = p.prompts[p.current/p.samples] + text
		}
		if p.current > 0 {
			text = sampleSeparator + text
		}
	}
	p.begun, p.printed = true, len(r.Text)
	finished := r.FinishReason != ""
	switch {
	case p.json && finished:
		return p.printJSON(repl.NewReport(*r))
	case p.json:
		return nil
	case finished:
		text += "\n"
	}
	return p.printText(text)
}

func (p *samplePrinter) warnOfLongPrompt(r *inference.Result) {
	length := len(r.PromptTokenIDs)
	if p.current%p.samples != 0 || length <= p.context {
		return
	}
	name, outcome := promptName(p.current/p.samples, len(p.prompts)), "nothing is generated"
	if r.PromptTokensCut > 0 {
		outcome = "the model sees only the last " + human.Count(length-r.PromptTokensCut)
	}
	p.warnf("%s has %s tokens and the context holds %s, so %s", name, human.Count(length), human.Count(p.context), outcome)
}

func promptName(index, prompts int) string {
	if prompts == 1 {
		return "the prompt"
	}
	return fmt.Sprintf("prompt %d", index+1)
}

// abandon ends a half-printed line, so that an error or the shell starts on its own.
func (p *samplePrinter) abandon() {
	if p.begun && !p.json {
		_ = p.printText("\n")
	}
}

func (p *samplePrinter) summarise(results []inference.Result, usage inference.Usage) {
	tokens, full := 0, false
	for _, r := range results {
		tokens += len(r.TokenIDs)
		full = full || r.FinishReason == inference.FinishContext
	}
	if full {
		p.notef("Stopped at the end of the context; --overflow shift goes on.")
	}
	summary := fmt.Sprintf("New tokens: %s in %.2f s", human.Count(tokens), (usage.PrefillTime + usage.DecodeTime).Seconds())
	if usage.PrefillTokens > 0 {
		summary += fmt.Sprintf(", prefill %.0f tokens/s", human.PerSecond(usage.PrefillTokens, usage.PrefillTime))
	}
	if usage.DecodeTokens > 0 {
		summary += fmt.Sprintf(", decode %.1f tokens/s", human.PerSecond(usage.DecodeTokens, usage.DecodeTime))
	}
	if len(p.prompts) == 1 {
		summary += fmt.Sprintf(", seed %d", results[0].Seed)
	}
	p.notef("%s", summary)
}
