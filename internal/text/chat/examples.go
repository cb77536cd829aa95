package chat

import (
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/minigpt-go/minigpt/internal/text/bpe"
)

const (
	// maxExampleIDs bounds a conversation that needs an example for each answer.
	maxExampleIDs = 32 << 20
	// wholePrefixes is how many messages are always rendered with all that precede them.
	wholePrefixes = 32
)

// Example is a sequence to train on.
type Example struct {
	IDs []int32
	// Assistant says which ids the assistant must produce.
	Assistant []bool
}

// ExampleOptions say how conversations become examples.
type ExampleOptions struct {
	// Now is what strftime_now sees.
	Now time.Time
	// ParseSpecial lets the text of a special token in a message become that token.
	ParseSpecial bool
}

// Examples returns sequences that teach each of the assistant's messages once, after
// the prompt that generation would give it and through a token that stops. A message
// that opens the conversation answers nothing, and is not taught.
//
// That is one example, the whole conversation, unless the template rewrites earlier
// turns or ends them with plain text. It is an error if the template drops a part of a
// message that has calls or reasoning.
func (t *Template) Examples(given Conversation, o ExampleOptions) ([]Example, error) {
	adapt := func(can abilities) adaptation { return can.forExamples(given) }
	t, err := t.choose(given, adapt)
	if err != nil {
		return nil, err
	}
	c, err := t.beginAdapted(given, adapt(t.abilities()), o)
	if err != nil {
		return nil, err
	}
	var answers []int
	for i, message := range c.turns {
		if i > 0 && message.Role == Assistant {
			answers = append(answers, i)
		}
	}
	end, err := t.ending()
	if err != nil {
		return nil, err
	}
	if whole, err := c.wholeExample(answers, end); whole != nil || err != nil {
		return whole, err
	}
	return c.separateExamples(answers, end)
}

// ending is how a template ends an answer.
type ending struct {
	// stops reports whether a token ends the turn.
	stops func(int32) bool
	// text follows the last answer of a conversation. It has no marks.
	text string
}

// findEnding looks at what follows the answer in a made-up conversation. Its last
// special token will not always do: it may close the conversation, or open the next turn.
func (t *Template) findEnding() (ending, error) {
	const answer = "7305918246"
	special := func(id int32) bool { return t.specials.ids[id] }
	c, err := t.begin(Plain([]Message{{User, "a"}, {Assistant, answer}, {User, "b"}}), ExampleOptions{})
	if err != nil {
		return ending{}, err
	}
	follows := func(count int, generationPrompt bool) (text string, ids []int32) {
		text, _ = c.render(c.values[:count], generationPrompt)
		_, text, _ = strings.Cut(text, answer)
		ids, _ = c.encode(c.marking, text, nil) // what fails here fails again for real messages
		return text, ids
	}
	if text, err := c.render(c.values[:2], false); err != nil {
		return ending{stops: special}, nil //nolint:nilerr // It may want another conversation, such as one with a system message.
	} else if !strings.Contains(text, answer) {
		return ending{}, errors.New("the chat template does not write the assistant's messages; put one that does in " + t.place)
	}
	text, last := follows(2, false)
	prompted, _ := follows(2, true)
	_, continued := follows(3, false)
	// Some templates write the generation prompt unasked.
	prompt, _ := c.render(c.values[:1], true)
	opensNext := prompted == text && strings.HasSuffix(prompt, text[max(0, strings.LastIndex(text, c.marking.open)):])
	stop := int32(-1)
	eos, hasEOS := t.tokenizer.EOS()
	for i, id := range last {
		inEveryTurn := i < commonPrefix(last, continued)
		if special(id) && (stop < 0 || inEveryTurn && !opensNext) || inEveryTurn && hasEOS && id == eos {
			stop = id
		}
	}
	return ending{func(id int32) bool { return id == stop }, c.marking.unmark(text)}, nil
}

// cut returns the length of ids through the last token from start on that stops, or 0.
func (e ending) cut(ids []int32, start int) int {
	for n := len(ids); n > start; n-- {
		if e.stops(ids[n-1]) {
			return n
		}
	}
	return 0
}

// turn renders the prompt for the last of the messages, and then all of them.
func (c *conversation) turn(messages []any) (before, after string, err error) {
	if before, err = c.render(messages[:len(messages)-1], true); err == nil {
		after, err = c.render(messages, false)
	}
	return before, after, err
}

// unclosed drops the EOS with which some templates close a whole conversation.
func (c *conversation) unclosed(text string) string {
	return strings.TrimSuffix(strings.TrimRight(text, "\n"), c.marking.eos)
}

// wholeExample returns the conversation as one example, or nil if an answer does
// not stand in it after its own prompt and before a token that stops.
func (c *conversation) wholeExample(answers []int, end ending) ([]Example, error) {
	text, err := c.render(c.values, false)
	if err != nil {
		return nil, err
	}
	var anchors []anchor
	ids, err := c.encode(c.marking, text, &anchors)
	if err != nil {
		return nil, err
	}
	// shared counts the ids that text shares with text[:offset]+rest, and encodes only from the last anchor that they share.
	shared := func(offset int, rest string) (int, error) {
		same, from := offset+commonPrefix([]byte(rest), []byte(text[offset:min(len(text), offset+len(rest))])), anchor{}
		if n := sort.Search(len(anchors), func(i int) bool { return anchors[i].end > same }); n > 0 {
			from = anchors[n-1]
		}
		own, err := c.encode(c.marking, text[from.start:same]+rest[same-offset:], nil)
		return from.index + commonPrefix(own, ids[from.index:]), err
	}
	fits := func(offset int, before, after string) bool {
		return strings.HasPrefix(text[offset:], strings.TrimRight(before, " ")) && strings.HasPrefix(text[offset:], c.unclosed(after))
	}
	mask := make([]bool, len(ids))
	var opening string // the text through the first answer
	offset := 0        // where the previous answer ends
	for k, i := range answers {
		var before, after string
		found := false
		// To keep the time linear, a later turn is rendered as if it followed the first answer.
		if k > 0 && k < len(answers)-1 && i >= wholePrefixes {
			before, after, err = c.turn(slices.Concat(c.values[:answers[0]+1], c.values[answers[k-1]+1:i+1]))
			if found = err == nil && strings.HasPrefix(before, opening) && strings.HasPrefix(after, opening); found {
				before, after = before[len(opening):], after[len(opening):]
			}
		}
		if !found || !fits(offset, before, after) {
			if before, after, err = c.turn(c.values[:i+1]); err != nil || !fits(0, before, after) {
				return nil, err
			}
			offset = 0
		}
		start, err := shared(offset, before)
		limit, afterErr := shared(offset, after)
		stop := end.cut(ids[:limit], start)
		if err = errors.Join(err, afterErr); err != nil || stop == 0 {
			return nil, err
		}
		if err := c.checkTaught(c.turns[i], after[commonPrefix([]byte(before), []byte(after)):]); err != nil {
			return nil, err
		}
		fill(mask[start:stop])
		if offset += len(c.unclosed(after)); k == 0 {
			opening = text[:offset]
		}
	}
	return []Example{{ids, mask}}, nil
}

// separateExamples renders each answer as the last of its conversation. An answer
// shares the example of a later one that starts with the same ids.
func (c *conversation) separateExamples(answers []int, end ending) ([]Example, error) {
	var examples []Example
	total := 0
	for _, i := range slices.Backward(answers) {
		ids, start, err := c.answer(i, end)
		if err != nil {
			return nil, err
		}
		if total += len(ids); total > maxExampleIDs {
			return nil, fmt.Errorf("the chat template needs an example for each answer, and they pass %d Mi tokens; split the conversation", maxExampleIDs>>20)
		}
		home := slices.IndexFunc(examples, func(e Example) bool { return commonPrefix(e.IDs, ids) == len(ids) })
		if home < 0 {
			home, examples = len(examples), append(examples, Example{ids, make([]bool, len(ids))})
		}
		fill(examples[home].Assistant[start:len(ids)])
	}
	slices.Reverse(examples)
	return examples, nil
}

// answer returns the ids of the prompt for message i, and from start those of the message.
func (c *conversation) answer(i int, end ending) (ids []int32, start int, err error) {
	before, after, err := c.turn(c.values[:i+1])
	if err != nil {
		return nil, 0, err
	}
	prompt, err := c.encode(c.marking, before, nil)
	if err != nil {
		return nil, 0, err
	}
	reply, follows := strings.CutPrefix(after, before)
	if !follows {
		if reply, err = c.rebuiltReply(c.turns[i], before, after, end); err != nil {
			return nil, 0, err
		}
	}
	if err := c.checkTaught(c.turns[i], reply); err != nil {
		return nil, 0, err
	}
	if ids, err = c.encodeAfter(before, prompt, reply); err != nil {
		return nil, 0, err
	}
	if n := end.cut(ids, len(prompt)); n > 0 {
		return ids[:n], len(prompt), nil
	}
	eos, ok := c.tokenizer.EOS()
	if !ok {
		return nil, 0, errors.New("neither the chat template nor the tokenizer has a token that ends an answer; set eos_token in tokenizer_config.json")
	}
	ids, err = c.encodeAfter(before, prompt, strings.TrimSuffix(reply, end.text))
	return append(ids, eos), len(prompt), err
}

// encodeAfter returns the ids of a prompt, unchanged, and of the reply to it.
func (c *conversation) encodeAfter(before string, prompt []int32, reply string) ([]int32, error) {
	ids, err := c.encode(c.marking, before+reply, nil)
	if err != nil || commonPrefix(ids, prompt) == len(prompt) {
		return ids, err
	}
	ids, err = c.encodeAt(bpe.WithinText, c.marking, reply, nil) // a token spans the two
	return slices.Concat(prompt, ids), err
}

// rebuiltReply is a turn as it follows a prompt that the template does not write before
// a finished answer: one that opens the reasoning, or closes it unused.
func (c *conversation) rebuiltReply(turn Turn, before, after string, end ending) (string, error) {
	if len(turn.Calls) == 0 {
		return c.continuation(before, withReasoning(turn.Reasoning, turn.Content)) + c.marking.mark(end.text), nil
	}
	// Only the template knows how to write the calls.
	header := before[:max(0, strings.LastIndex(before, ThinkOpen), strings.LastIndex(before, ThinkClose))]
	if opened := strings.LastIndex(header, ThinkOpen); opened >= 0 && strings.TrimSpace(c.marking.unmark(header[opened+len(ThinkOpen):])) == "" {
		header = header[:opened]
	}
	rest, follows := strings.CutPrefix(after, strings.TrimSuffix(header, c.marking.open))
	if !follows || header == "" {
		wayOut := "put a template that keeps it in " + c.place
		if first := c.turns[0]; first.Role == System && strings.Count(after, first.Content) < strings.Count(before, first.Content) {
			wayOut = "move the system message, which it drops, into the user's, or " + wayOut
		}
		return "", fmt.Errorf("the call in message %d cannot be learnt, as the chat template changes the prompt once a call follows; %s", turn.number, wayOut)
	}
	if _, answer, reasons := strings.Cut(rest, ThinkClose); reasons {
		rest = strings.TrimLeft(strings.TrimPrefix(answer, c.marking.close), "\n")
	}
	reasoning := withReasoning(turn.Reasoning, "")
	if at := strings.Index(turn.Content, ThinkClose); at >= 0 && reasoning == "" {
		reasoning = turn.Content[:at] + ThinkClose + "\n\n"
	}
	return c.continuation(before, reasoning) + rest, nil
}

// continuation fits the reasoning in content to the end of the prompt.
func (c *conversation) continuation(prompt, content string) string {
	prompt = c.marking.unmark(prompt)
	_, answer, reasons := strings.Cut(content, ThinkClose)
	var lead string
	switch trimmed := strings.TrimRight(prompt, "\n"); {
	case strings.HasSuffix(trimmed, ThinkOpen) && reasons:
		content = strings.TrimLeft(strings.TrimPrefix(strings.TrimLeft(content, " \n"), ThinkOpen), "\n")
	case strings.HasSuffix(trimmed, ThinkOpen) && trimmed == prompt:
		lead = ThinkClose
	case strings.HasSuffix(trimmed, ThinkOpen):
		lead = "\n" + ThinkClose + "\n\n"
	case strings.HasSuffix(trimmed, ThinkClose) && reasons:
		content = strings.TrimLeft(answer, "\n")
	}
	if c.ParseSpecial {
		content = c.marking.mark(content)
	}
	return c.marking.mark(lead) + content
}

func fill(mask []bool) {
	for i := range mask {
		mask[i] = true
	}
}

func commonPrefix[T comparable](a, b []T) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
