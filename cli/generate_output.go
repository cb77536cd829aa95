package cli

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/minigpt-go/minigpt/cli/internal/repl"
	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/human"
)

const sampleSeparator = "---\n"

// samplePrinter prints samples in order although they are generated together: the
// earliest unfinished one streams, and the others wait their turn.
type samplePrinter struct {
	*streams
	json             bool
	chat             *chatFlags
	samples, context int
	schema           bool
	slides           bool // the model goes on past its context

	// prompts are the group at work, and before counts those of earlier groups.
	prompts []prompt
	before  int
	several bool

	waiting map[int]*inference.Result
	current int
	// begun says that the current sample's turn has started, and printed how much
	// of its text is out.
	begun   bool
	printed int

	said   map[string]bool
	usage  inference.Usage
	tokens int
	full   bool   // a sample stopped at the end of the context
	seed   uint64 // of the group's first sample
}

// sampleReport is a line of --json.
type sampleReport struct {
	ID json.RawMessage `json:"id,omitempty"`
	repl.Report
}

// firstTime keeps a hint from being repeated for each prompt.
func (p *samplePrinter) firstTime(topic string) bool {
	if p.said == nil {
		p.said = map[string]bool{}
	}
	first := !p.said[topic]
	p.said[topic] = true
	return first
}

func (p *samplePrinter) startGroup(prompts []prompt) {
	p.prompts, p.before, p.current = prompts, p.before+len(p.prompts), 0
	if !p.json && slices.ContainsFunc(prompts, func(from prompt) bool { return from.id != nil }) && p.firstTime("id") {
		p.notef("hint: add --json to get each record's id with its result")
	}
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
		p.finish(result)
		delete(p.waiting, p.current)
		p.current, p.begun, p.printed = p.current+1, false, 0
	}
	return nil
}

// advance prints what is new in the current sample.
func (p *samplePrinter) advance(r *inference.Result) error {
	text, from := r.Text[p.printed:], p.prompts[p.current/p.samples]
	if !p.begun {
		p.warnOfLongPrompt(r)
		if p.chat.conversation(from) == nil {
			text = from.text + text
		}
		if p.before+p.current > 0 {
			text = sampleSeparator + text
		}
	}
	p.begun, p.printed = true, len(r.Text)
	finished := r.FinishReason != ""
	switch {
	case p.json && finished:
		return p.printJSON(sampleReport{from.id, repl.NewReport(*r)})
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
	name, outcome := p.promptName(p.current/p.samples), "nothing is generated"
	if r.PromptTokensCut > 0 {
		outcome = "the model sees only the last " + human.Count(length-r.PromptTokensCut)
	}
	p.warnf("%s has %s tokens and the context holds %s, so %s", name, human.Count(length), human.Count(p.context), outcome)
}

// finish counts a sample whose last line is out, and says if its chat outgrew the context.
func (p *samplePrinter) finish(r *inference.Result) {
	p.tokens += len(r.TokenIDs)
	p.full = p.full || r.FinishReason == inference.FinishContext
	if p.schema && r.FinishReason != inference.FinishEOS && p.firstTime("schema") {
		p.warnf("the JSON for %s was cut at %s tokens; raise --max-tokens, or bound the schema's strings and arrays",
			p.promptName(p.current/p.samples), human.Count(len(r.TokenIDs)))
	}
	if p.current == 0 {
		p.seed = r.Seed
	}
	// The model never reads the last token that it draws, and an EOS is not among the ids.
	read := len(r.PromptTokenIDs) + len(r.TokenIDs)
	if r.FinishReason != inference.FinishEOS {
		read--
	}
	messages := p.chat.conversation(p.prompts[p.current/p.samples])
	if messages == nil || read <= p.context || !p.slides || !p.firstTime("slide") {
		return
	}
	lost := "the start of the conversation"
	if hasSystemMessage(messages) {
		lost = "the system message"
	}
	p.warnf("%s and its reply outgrew the context of %s tokens, so %s slid out of it; --overflow stop prevents that",
		p.promptName(p.current/p.samples), human.Count(p.context), lost)
}

// promptName takes an index in the group.
func (p *samplePrinter) promptName(index int) string {
	if !p.several {
		return "the prompt"
	}
	return fmt.Sprintf("prompt %d", p.before+index+1)
}

// abandon ends a half-printed line, so that an error or the shell starts on its own.
func (p *samplePrinter) abandon() {
	if p.begun && !p.json {
		_ = p.printText("\n")
	}
}

func (p *samplePrinter) count(usage inference.Usage) {
	p.usage.PrefillTokens += usage.PrefillTokens
	p.usage.PrefillTime += usage.PrefillTime
	p.usage.DecodeTokens += usage.DecodeTokens
	p.usage.DecodeTime += usage.DecodeTime
	p.usage.Guesses += usage.Guesses
	p.usage.GuessesTaken += usage.GuessesTaken
}

func (p *samplePrinter) summarise() {
	usage := p.usage
	if p.full {
		p.notef("Stopped at the end of the context; --overflow shift goes on.")
	}
	summary := fmt.Sprintf("New tokens: %s in %.2f s", human.Count(p.tokens), (usage.PrefillTime + usage.DecodeTime).Seconds())
	if usage.PrefillTokens > 0 {
		summary += fmt.Sprintf(", prefill %.0f tokens/s", human.PerSecond(usage.PrefillTokens, usage.PrefillTime))
	}
	if usage.DecodeTokens > 0 {
		summary += fmt.Sprintf(", decode %.1f tokens/s", human.PerSecond(usage.DecodeTokens, usage.DecodeTime))
	}
	if usage.Guesses > 0 {
		summary += fmt.Sprintf(", %s of %s guesses taken", human.Count(usage.GuessesTaken), human.Count(usage.Guesses))
	}
	if !p.several {
		summary += fmt.Sprintf(", seed %d", p.seed)
	}
	p.notef("%s", summary)
}
