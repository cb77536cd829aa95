package chat

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/text/chat/render"
)

// An adaptation moves what a template would drop into the text of the messages.
type adaptation struct {
	describeTools, writeCalls, writeResults, writeReasoning bool
	// resultsFollowCalls is writeResults for a conversation that uses tools. Without any,
	// a message may have the role of a tool for its own reasons.
	resultsFollowCalls bool
	// splitCalls gives each call a message of its own.
	splitCalls bool
	hasSystem  bool
	// forExamples notes each turn's lessons. Records may spell out what the template writes: dropTools
	// and unwrapResults keep that from coming twice.
	forExamples, dropTools, unwrapResults bool
}

const (
	toolsLead = "You can call these tools, each described by a line of JSON:\n<tools>\n"
	toolsTail = "</tools>\n\nTo call a tool, write its name and its arguments like this:\n" +
		CallOpen + "\n" + `{"name": <the name>, "arguments": <a JSON object>}` + "\n" + CallClose
	resultOpen, resultClose = "<tool_response>\n", "\n</tool_response>"
)

func (c Conversation) usesTools() bool {
	return len(c.Tools) > 0 || slices.ContainsFunc(c.Turns, func(t Turn) bool { return len(t.Calls) > 0 || t.CallID != "" })
}

// apply leaves c's own slices as they are, and its faults in r.
func (a adaptation) apply(c Conversation, r *valueReader) Conversation {
	writeResults := a.writeResults || a.resultsFollowCalls && c.usesTools()
	turns := make([]Turn, 0, len(c.Turns)+1)
	var shared []string // the parts of the last turn, if that holds results
	for i, turn := range c.Turns {
		if a.forExamples {
			turn = turn.withLessons(i+1, r)
		}
		isResult := turn.Role == Tool || turn.Role == "ipython"
		if isResult && a.unwrapResults {
			turn.Content = unwrapped(turn.Content)
		}
		if a.writeCalls && len(turn.Calls) > 0 {
			turn.Content, turn.Calls = withCalls(turn, i, r), nil
		}
		if a.writeReasoning && turn.Reasoning != "" {
			if turn.Content, turn.Reasoning = withReasoning(turn.Reasoning, turn.Content), ""; len(turn.Calls) > 0 {
				turn.Content = strings.TrimSuffix(turn.Content, "\n") // templates put one before a call
			}
		}
		for ; a.splitCalls && len(turn.Calls) > 1; turn = (Turn{Message: Message{Role: Assistant}, Calls: turn.Calls[1:], number: turn.number}) {
			turns = append(turns, turn)
			turns[len(turns)-1].Calls = turn.Calls[:1]
		}
		// Results and a user's message after them share a turn, since some templates want the roles to alternate.
		switch {
		case isResult && writeResults:
			shared = append(shared, resultOpen+turn.Content+resultClose)
		case turn.Role == User && shared != nil:
			turns, shared = appendUser(turns, append(shared, turn.Content)), nil
		default:
			turns, shared = append(appendUser(turns, shared), turn), nil
		}
	}
	if c.Turns = appendUser(turns, shared); a.dropTools {
		c.Tools = nil
	} else if a.describeTools && len(c.Tools) > 0 {
		c.Turns, c.Tools = a.withTools(c.Turns, r.tools(c.Tools), r), nil
	}
	return c
}

// listsTools reports whether the system message defines every tool, in JSON or as Python prints it.
func (c Conversation) listsTools() bool {
	if len(c.Tools) == 0 || len(c.Turns) == 0 || c.Turns[0].Role != System {
		return false
	}
	text := strings.ReplaceAll(squeeze(c.Turns[0].Content), "'", `"`)
	// A sample call has the name too, but no description.
	return strings.Contains(text, `"description":`) && !slices.ContainsFunc(c.Tools, func(definition string) bool {
		var tool struct {
			Name     string
			Function struct{ Name string }
		}
		return json.Unmarshal([]byte(definition), &tool) != nil || !strings.Contains(text, `"name":"`+squeeze(cmp.Or(tool.Function.Name, tool.Name))+`"`)
	})
}

// unwrapped is a result without the markers around it, if it has them.
func unwrapped(result string) string {
	inner, opens := strings.CutPrefix(strings.TrimSpace(result), strings.TrimSpace(resultOpen))
	if inner, closes := strings.CutSuffix(inner, strings.TrimSpace(resultClose)); opens && closes {
		return strings.Trim(inner, "\n")
	}
	return result
}

func appendUser(turns []Turn, parts []string) []Turn {
	if parts == nil {
		return turns
	}
	return append(turns, Turn{Message: Message{User, strings.Join(parts, "\n")}})
}

func (a adaptation) withTools(turns []Turn, tools []any, r *valueReader) []Turn {
	var text strings.Builder
	text.WriteString(toolsLead)
	for _, tool := range tools {
		text.WriteString(r.json(tool) + "\n")
	}
	text.WriteString(toolsTail)
	first := &turns[0]
	switch user := slices.IndexFunc(turns, func(t Turn) bool { return t.Role == User }); {
	case a.hasSystem && first.Role == System:
		first.Content = strings.TrimLeft(first.Content+"\n\n", "\n") + text.String()
	case a.hasSystem:
		turns = slices.Insert(turns, 0, Turn{Message: Message{System, text.String()}})
	case user >= 0:
		turns[user].Content = text.String() + "\n\n" + turns[user].Content
	default:
		turns = slices.Insert(turns, 0, Turn{Message: Message{User, text.String()}})
	}
	return turns
}

func withCalls(turn Turn, index int, r *valueReader) string {
	var parts []string
	if turn.Content != "" {
		parts = append(parts, turn.Content)
	}
	for _, call := range turn.Calls {
		parts = append(parts, CallOpen, `{"name": `+r.json(call.Name)+`, "arguments": `+r.json(r.arguments(call, index))+"}", CallClose)
	}
	return strings.Join(parts, "\n")
}

// withReasoning lays it out as Qwen3 does.
func withReasoning(reasoning, content string) string {
	if reasoning == "" {
		return content
	}
	return ThinkOpen + "\n" + strings.Trim(reasoning, "\n") + "\n" + ThinkClose + "\n\n" + strings.TrimLeft(content, "\n")
}

func (r *valueReader) json(value any) string {
	text, err := render.ToJSON(value)
	if err != nil && r.err == nil {
		r.err = errors.New("a tool or a call is too large to write out; shorten it")
	}
	return text
}
