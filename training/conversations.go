package training

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// A faultCount counts the conversations that have one fault.
type faultCount struct {
	count int
	first corpus.Source
}

func (t *faultCount) add(source corpus.Source) {
	if t.count++; t.count == 1 {
		t.first = source
	}
}

func (t faultCount) report(warn func(string), total int, what string) {
	if t.count > 0 && warn != nil {
		warn(fmt.Sprintf("%s of %s conversations (the first: %s) %s", human.Count(t.count), human.Count(total), t.first, what))
	}
}

// encodeConversations makes a row of at most length tokens from the start of each
// conversation, and leaves out those in which that has no target.
func encodeConversations(ctx context.Context, tok *tokenizer.Tokenizer, read corpus.Corpus, length int, warn func(string)) ([]row, error) {
	template, err := chat.Open((*bpe.Tokenizer)(tok))
	if errors.Is(err, chat.ErrNoTemplate) {
		return nil, fmt.Errorf(`%s holds a conversation, but the model has no chat template; use a chat model, or records of "text"`, read.Sources[0])
	} else if err != nil {
		return nil, err
	}
	var rows []row
	var unanswered, outOfReach, cut faultCount
	for i, messages := range read.Conversations {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(messages, func(m chat.Message) bool { return m.Role == chat.Assistant }) {
			unanswered.add(read.Sources[i])
			continue
		}
		ids, assistant, err := template.Example(messages)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", read.Sources[i], err)
		}
		r := maskedRow(ids, assistant, length)
		if len(r.inputs) == 0 {
			outOfReach.add(read.Sources[i])
			continue
		}
		if slices.Contains(assistant[len(r.inputs)+1:], true) {
			cut.add(read.Sources[i])
		}
		rows = append(rows, r)
	}
	total, window := len(read.Conversations), human.Count(length)
	unanswered.report(warn, total, "have no assistant's turn, and are left out")
	outOfReach.report(warn, total, "have no answer within the window of "+window+" tokens, and are left out")
	cut.report(warn, total, "are longer than the window of "+window+" tokens, and lose their ends")
	if len(rows) == 0 {
		return nil, fmt.Errorf("no conversation has an assistant's turn within its first %s tokens; add answers or use a longer context", window)
	}
	return rows, nil
}

// maskedRow predicts the assistant's tokens, and ends with the last that fits.
func maskedRow(ids []int32, assistant []bool, length int) row {
	end := min(len(ids)-1, length)
	for end > 0 && !assistant[end] {
		end--
	}
	if end < 1 {
		return row{}
	}
	r := row{inputs: slices.Clone(ids[:end]), targets: slices.Clone(ids[1 : end+1])}
	for i := range r.targets {
		if !assistant[i+1] {
			r.targets[i] = noTarget
		}
	}
	return r
}

// conversationEvalSet counts the bytes of the answers' text, not of their markers.
func conversationEvalSet(tok *tokenizer.Tokenizer, rows []row) evalSet {
	e := evalSet{rows: len(rows), row: func(i int) row { return rows[i] }, length: longest(rows), targets: targetsIn(rows)}
	for _, r := range rows {
		for _, id := range r.targets {
			if text, ok := tok.Token(id); ok && !tok.IsAdded(id) {
				e.bytes += int64(len(text))
			}
		}
	}
	return e
}

// conversationDataset holds out the last tenth of the conversations, whole.
func conversationDataset(tok *tokenizer.Tokenizer, rows []row, seed uint64) (dataset, error) {
	const mostHeldOutTokens = maxFineTuneHeldOut / 4
	if len(rows) < 2 {
		return dataset{}, errors.New("there is only one conversation to learn from, and one must be held out; add more")
	}
	split := len(rows)
	for tokens := 0; len(rows)-split < (len(rows)+9)/10 && tokens < mostHeldOutTokens; {
		split--
		tokens += len(rows[split].inputs)
	}
	d := dataset{length: longest(rows), heldOut: conversationEvalSet(tok, rows[split:]), conversations: rows}
	d.training = shuffledRows{rows[:split], d.length, seed}
	d.trainingTokens, d.heldOutTokens = targetsIn(rows[:split]), targetsIn(rows[split:])
	hash := sha256.New()
	for _, r := range rows {
		for _, ids := range [][]int32{r.inputs, r.targets} {
			hash.Write(dtype.Bytes(ids))
			d.highest = max(d.highest, slices.Max(ids))
		}
	}
	d.hash = hex.EncodeToString(hash.Sum(nil))
	return d, nil
}
