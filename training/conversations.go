package training

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/tokenizer"
	"github.com/minigpt-go/minigpt/training/internal/tokencache"
)

var chatMLTokens = []string{"<|im_start|>", "<|im_end|>"}

// needsTemplate reports whether any conversation is more than a prompt and its completion.
func (t texts) needsTemplate() bool {
	return t.training.Conversations > t.training.Pairs || t.validation != nil && t.validation.Conversations > t.validation.Pairs
}

// hasTemplate counts one that cannot be read, whose fault is reported where it is used.
func hasTemplate(tok *tokenizer.Tokenizer) bool {
	_, err := chat.Open((*bpe.Tokenizer)(tok))
	return !errors.Is(err, chat.ErrNoTemplate)
}

func withChatML(tok *tokenizer.Tokenizer) (*tokenizer.Tokenizer, error) {
	extended, err := (*bpe.Tokenizer)(tok).WithChat(chat.ChatML, chatMLTokens...)
	return (*tokenizer.Tokenizer)(extended), err
}

// makeRoomForChatML starts the end of a turn as a copy of the end of a text. From the mean
// of the embeddings, a gentle run would never make it the likeliest token.
func makeRoomForChatML(m *model.Model, tok *tokenizer.Tokenizer) error {
	eos := separatorOf(tok, m.Config())
	end, err := tok.Encode(chatMLTokens[1])
	if err := cmp.Or(err, m.Extend(tok.Size())); err != nil || len(eos) == 0 {
		return err
	}
	for i, p := range graph.NetworkOf(m).Params {
		if i == 0 || p.Role == graph.Head { // the tokens' embeddings come first
			p.Data = bytes.Clone(p.Data) // it may be mapped
			row := make([]float32, p.Shape[1])
			p.Matrix().Row(row, int(eos[0]))
			p.Matrix().SetRows(int(end[len(end)-1]), row)
		}
	}
	return nil
}

// rows encodes the start of each conversation, and leaves out those in which that has no target.
func (e *encoding) rows(ctx context.Context, text *tokencache.Text) (*tokencache.Rows, error) {
	examples, err := e.exampleMaker(text)
	if err != nil {
		return nil, err
	}
	rows, warnings, err := text.Rows(ctx, e.tok, func(c corpus.Conversation) (tokencache.Encoded, error) {
		if !slices.ContainsFunc(c.Turns, func(m chat.Turn) bool { return m.Role == chat.Assistant }) {
			return tokencache.Encoded{Remark: "have no assistant's turn, and are left out"}, nil
		}
		whole, err := examples(c)
		return e.fit(whole), err
	}, e.length, e.separator, e.date)
	if err != nil {
		return nil, err
	}
	e.closers = append(e.closers, rows.Close)
	if e.tell(text, warnings); rows.Count == 0 {
		return nil, fmt.Errorf("no conversation has an assistant's turn within its first %s tokens; add answers or use a longer context", human.Count(e.length))
	}
	return rows, nil
}

func (e *encoding) exampleMaker(text *tokencache.Text) (func(corpus.Conversation) ([]chat.Example, error), error) {
	template, err := chat.Open((*bpe.Tokenizer)(e.tok))
	switch {
	case errors.Is(err, chat.ErrNoTemplate) && text.Pairs == text.Conversations:
		e.say("The model has no chat template, so each answer follows its prompt directly.")
		return func(c corpus.Conversation) ([]chat.Example, error) { return e.joined(c, text.ParseSpecial) }, nil
	case errors.Is(err, chat.ErrNoTemplate):
		return nil, errors.New(`the data holds conversations, but the model has no chat template; tune it on them with train --init, or score records of "text"`)
	case err != nil:
		return nil, err
	}
	options := chat.ExampleOptions{ParseSpecial: text.ParseSpecial}
	if template.UsesDate() {
		e.date = cmp.Or(e.date, time.Now().Format(time.DateOnly))
		if options.Now, err = time.ParseInLocation(time.DateOnly, e.date, time.Local); err != nil {
			return nil, err
		}
	}
	return func(c corpus.Conversation) ([]chat.Example, error) { return template.Examples(c.Conversation, options) }, nil
}

// joined is a prompt as generation encodes it, then its completion and the end of the text.
func (e *encoding) joined(c corpus.Conversation, parse bool) ([]chat.Example, error) {
	tok, place := (*bpe.Tokenizer)(e.tok), bpe.WithinText
	if c.Turns[0].Content == "" {
		place = bpe.AtStart
	}
	opening, err1 := e.tok.EncodePrompt("")
	prompt, err2 := tok.EncodeAt(bpe.AtStart, c.Turns[0].Content, !parse)
	completion, err3 := tok.EncodeAt(place, c.Turns[1].Content, !parse)
	if len(opening)+len(prompt) == 0 {
		opening = e.separator // so that the first token has something to follow
	}
	if len(e.separator) == 0 || !slices.Equal(completion[max(len(completion)-1, 0):], e.separator) {
		completion = append(completion, e.separator...)
	}
	ids := slices.Concat(opening, prompt, completion)
	learnt := append(make([]bool, len(ids)-len(completion)), slices.Repeat([]bool{true}, len(completion))...)
	return []chat.Example{{IDs: ids, Assistant: learnt}}, cmp.Or(err1, err2, err3)
}

// fit ends each example with the last target that the window holds.
func (e *encoding) fit(examples []chat.Example) (encoded tokencache.Encoded) {
	cut := false
	for _, example := range examples {
		lastTarget := func(end int) int {
			for end > 0 && !example.Assistant[end] {
				end--
			}
			return end
		}
		last := lastTarget(len(example.IDs) - 1)
		if last > 0 && e.tok.IsAdded(example.IDs[last]) {
			encoded.Stops = append(encoded.Stops, example.IDs[last])
		}
		end := lastTarget(min(last, e.length))
		if cut = cut || end < last; end > 0 {
			encoded.Rows = append(encoded.Rows, chat.Example{IDs: example.IDs[:end+1], Assistant: example.Assistant[:end+1]})
		}
	}
	if len(encoded.Rows) == 0 {
		encoded.Remark = "have no answer within the window of " + human.Count(e.length) + " tokens, and are left out"
	} else if cut {
		encoded.Remark = "are longer than the window of " + human.Count(e.length) + " tokens, and lose their ends"
	}
	return encoded
}

// conversationEvalSet takes the rows from first on. It counts the bytes of the answers' text, not of their markers.
func conversationEvalSet(tok *tokenizer.Tokenizer, rows *tokencache.Rows, first int) evalSet {
	set := evalSet{rows: rows.Count - first, row: func(i int) row { return rowOf(rows, first+i) }, hash: rows.Hash, highest: rows.Highest}
	for i := range set.rows {
		r := set.row(i)
		if set.length, set.targets = max(set.length, len(r.inputs)), set.targets+countTargets(r.targets); !rows.Continues(first + i) {
			set.conversations++
		}
		for _, id := range r.targets {
			if text, ok := tok.Token(id); ok && !tok.IsAdded(id) {
				set.bytes += int64(len(text))
			}
		}
	}
	return set
}

// conversationDataset holds out the last tenth of the conversations, whole, unless there are others to validate on.
func conversationDataset(ctx context.Context, e *encoding, t texts, options Options) (d dataset, err error) {
	const mostHeldOutTokens = maxFineTuneHeldOut / 4
	rows := options.saved.rows
	if rows == nil {
		if rows, err = e.rows(ctx, t.training); err != nil {
			return d, err
		}
	}
	split := rows.Count
	if t.validation == nil && rows.Conversations < 2 {
		return d, errors.New("there is only one conversation to learn from, and one must be held out; add more, or give --val-data")
	}
	for held, tokens := 0, 0; t.validation == nil && (held < (rows.Conversations+9)/10 && tokens < mostHeldOutTokens || rows.Continues(split)); {
		split--
		if tokens += len(rowOf(rows, split).inputs); !rows.Continues(split) {
			held++
		}
	}
	d = dataset{
		training: shuffledRows{rows, split, options.Config.Seed}, heldOut: conversationEvalSet(e.tok, rows, split),
		length: rows.Longest, hash: rows.Hash, highest: rows.Highest, stops: rows.Stops,
	}
	d.trainingTokens, d.trainingConversations = rows.Targets-d.heldOut.targets, rows.Conversations-d.heldOut.conversations
	return d, nil
}
