package chat

import (
	"fmt"
	"strings"
)

// A lesson is a text that has to carry loss, and what a user knows it as.
type lesson struct{ name, text string }

// withLessons notes what a template might drop from a message with calls or reasoning, and
// removes reasoning that the content repeats. It leaves faults in r.
func (t Turn) withLessons(number int, r *valueReader) Turn {
	if t.number = number; t.Reasoning == "" && len(t.Calls) == 0 {
		return t
	}
	reasoning, answer := t.Reasoning, t.Content
	before, after, closed := strings.Cut(t.Content, ThinkClose)
	inline, opened := strings.CutPrefix(strings.TrimSpace(before), ThinkOpen)
	twice := ""
	switch after = strings.TrimLeft(after, "\n"); {
	case !closed:
	case t.Reasoning == "":
		reasoning, answer = inline, after
	case squeeze(inline) == squeeze(t.Reasoning), opened && squeeze(inline) == "":
		t.Content, answer = after, after
	case opened:
		twice = "reasoning_content, and also other reasoning"
	}
	if len(t.Calls) > 0 && strings.Contains(answer, CallOpen) && strings.Contains(answer, CallClose) {
		twice = "tool_calls, and also a " + CallOpen
	}
	if twice != "" && r.err == nil {
		r.err = fmt.Errorf("message %d has %s in its content; remove one of them", number, twice)
	}
	t.lessons = []lesson{{"reasoning", reasoning}, {"content", answer}}
	return t
}

// checkTaught refuses the marked text of a reply if the template has dropped a part of the turn from it.
func (c *conversation) checkTaught(turn Turn, reply string) error {
	if turn.lessons == nil && turn.Calls == nil {
		return nil
	}
	var lost []string
	rest := squeeze(c.marking.unmark(reply))
	take := func(text string) bool {
		before, after, found := strings.Cut(rest, squeeze(text))
		rest = before + after
		return found
	}
	for _, l := range turn.lessons {
		if !take(l.text) {
			lost = append(lost, "the "+l.name)
		}
	}
	for i, call := range turn.Calls {
		// Names may repeat, or stand in another call's arguments, so the probe has a say.
		if i > 0 && !c.abilities().severalCalls || !strings.Contains(rest, squeeze(call.Name)) {
			lost = append(lost, fmt.Sprintf("call %d (%.40q)", i+1, call.Name))
			break
		}
	}
	if lost == nil {
		return nil
	}
	return fmt.Errorf("the chat template would leave %s of message %d unlearnt; remove that from the data, or put a template that keeps it in %s",
		strings.Join(lost, " and "), turn.number, c.place)
}
