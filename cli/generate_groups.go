package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
	"github.com/minigpt-go/minigpt/internal/text/chat"
)

// A group of prompts is held in memory at once. It has about groupSequences samples
// and groupBytes of text at most.
const (
	groupSequences = 1024
	groupBytes     = 8 << 20
)

// generation is a run of generate on an open model.
type generation struct {
	*generateOptions
	model   *loadedModel
	sampler *inference.Sampler
	options inference.Options
	printer *samplePrinter
	// source names the prompts' file.
	source   string
	template *inference.ChatTemplate
}

// groupSize is a whole number of full batches where it can be, so that sequences
// of like length leave no places empty at the end of a group.
func groupSize(samples int) int {
	const batch = engine.MaxLogitRows
	return min(max(groupSequences/samples/batch, 1)*batch, sampling.MaxSequences/samples)
}

func (g *generation) run(ctx context.Context, each eachPrompt) error {
	var group []prompt
	size, count, bytes := groupSize(g.options.Samples), 0, 0
	err := each(ctx, func(p prompt) error {
		if len(group) > 0 && (count%size == 0 || bytes+p.bytes() > groupBytes) {
			g.printer.several = true
			if err := g.runGroup(ctx, group); err != nil {
				return err
			}
			group, bytes = nil, 0
		}
		group, count, bytes = append(group, p), count+1, bytes+p.bytes()
		return nil
	})
	if err != nil {
		return err
	}
	g.printer.several = count > 1
	return g.runGroup(ctx, group)
}

func (g *generation) runGroup(ctx context.Context, prompts []prompt) error {
	g.printer.startGroup(prompts)
	g.suggestHeal(prompts)
	generate := g.generateEncoded
	if g.heal {
		generate = g.generateHealed
	}
	results, err := generate(ctx, prompts)
	if err != nil {
		return err
	}
	g.printer.count(g.sampler.Usage())
	g.suggestChat(prompts, results)
	return nil
}

// generateEncoded goes on from the prompts' usual ids.
func (g *generation) generateEncoded(ctx context.Context, prompts []prompt) (_ []inference.Result, err error) {
	rows := make([][]int32, len(prompts))
	for i, p := range prompts {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if rows[i], err = g.encode(p); err != nil {
			return nil, err
		}
	}
	options := g.options
	options.IsReply = func(i int) bool { return g.chat.conversation(prompts[i]) != nil }
	return g.sampler.Generate(ctx, rows, options)
}

func (g *generation) encode(p prompt) (ids []int32, err error) {
	messages := g.chat.conversation(p)
	switch {
	case messages == nil:
		ids, err = g.model.tokenizer.EncodePrompt(p.text)
		return ids, g.place(p, err)
	case g.template != nil:
	case g.chat.enabled():
		if g.template, err = g.chat.template(g.model); err != nil {
			return nil, err
		}
	default:
		if g.template, err = inference.NewChatTemplate(g.model.tokenizer); err != nil {
			return nil, g.place(p, fmt.Errorf(`%s: %w; use an instruct model, or give "prompt" in place of "messages"`, g.model.name, err))
		}
	}
	ids, err = g.template.Prompt(messages)
	return ids, g.place(p, err)
}

// place says where in a file the prompt is that err, which may be nil, is about.
func (g *generation) place(p prompt, err error) error {
	if err == nil || p.line == 0 {
		return err
	}
	return fmt.Errorf("%s: line %d: %w", g.source, p.line, err)
}

// conversation is what goes through the chat template for p, and nil for plain text.
func (f *chatFlags) conversation(p prompt) []inference.Message {
	switch {
	case p.messages == nil && !f.enabled():
		return nil
	case p.messages == nil:
		return append(f.opening(), inference.Message{Role: chat.User, Content: p.text})
	case hasSystemMessage(p.messages):
		return p.messages
	}
	return slices.Concat(f.opening(), p.messages)
}

func hasSystemMessage(messages []inference.Message) bool {
	return len(messages) > 0 && (messages[0].Role == chat.System || messages[0].Role == "developer")
}

// suggestChat speaks when a model made for chat has nothing to add to plain text.
func (g *generation) suggestChat(prompts []prompt, results []inference.Result) {
	for i, r := range results {
		if len(r.TokenIDs) > 0 || r.FinishReason != inference.FinishEOS || g.chat.conversation(prompts[i/g.options.Samples]) != nil {
			continue
		}
		if g.printer.firstTime("chat") {
			if _, err := inference.NewChatTemplate(g.model.tokenizer); err == nil {
				g.printer.notef("hint: the model ended the text at once, and has a chat template; add --chat to get an answer")
			}
		}
		return
	}
}
