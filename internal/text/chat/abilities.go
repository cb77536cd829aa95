package chat

import "strings"

// CallForm is how a model writes a tool call.
type CallForm uint8

// The forms that replies are read in.
const (
	// Hermes is {"name": ..., "arguments": ...} between CallOpen and CallClose, each on its own line.
	Hermes CallForm = iota
	// Llama is a reply of nothing but {"name": ..., "parameters": ...}.
	Llama
)

// The markers around a call in the Hermes form.
const CallOpen, CallClose = "<tool_call>", "</tool_call>"

// abilities say which parts of a conversation a template writes.
type abilities struct {
	system, tools, calls, severalCalls, results, reasoning bool
	// wrapsResults says that it puts a result between resultOpen and resultClose.
	wrapsResults bool
	// knownForm says that it writes calls in form. If not, form is Hermes.
	knownForm bool
	form      CallForm
}

// Made-up texts, to be looked for in what the template writes.
const probeText, probeName, probeKey, probeValue = "probe_text", "probe_name", "probe_key", "probe_value"

var (
	probeTool = `{"type": "function", "function": {"name": "` + probeName + `", "description": "a", "parameters": {"type": "object",
		"properties": {"` + probeKey + `": {"type": "string", "description": "b"}}, "required": ["` + probeKey + `"]}}}`
	// Mistral's templates want ids of nine characters.
	probeCall = Call{"abcdefghi", probeName, `{"` + probeKey + `":"` + probeValue + `"}`}
)

// findAbilities tries the template on made-up conversations, as its source tells too little.
func (t *Template) findAbilities() (can abilities) {
	written := func(tools []string, generationPrompt bool, turns ...Turn) string {
		c, err := t.begin(Conversation{Turns: turns, Tools: tools}, ExampleOptions{})
		if err != nil {
			return ""
		}
		text, _ := c.render(c.values, generationPrompt) // what it refuses, it does not write
		return squeeze(c.marking.unmark(text))
	}
	tools, user := []string{probeTool}, Turn{Message: Message{User, "a"}}
	call := Turn{Message: Message{Role: Assistant}, Calls: []Call{probeCall}}
	result := Turn{Message: Message{Tool, probeText}, CallID: probeCall.ID, Name: probeName}
	asked, called := written(tools, true, user), written(tools, false, user, call)
	can.tools, can.calls = strings.Contains(asked, probeName), strings.Contains(called, probeValue)
	can.system = strings.Contains(written(nil, true, Turn{Message: Message{System, probeText}}, user), probeText)
	answered := written(tools, true, user, call, result)
	can.results, can.wrapsResults = strings.Contains(answered, probeText), strings.Contains(answered, squeeze(resultOpen+probeText))
	can.reasoning = strings.Contains(written(nil, false, user, Turn{Message: Message{Assistant, "b"}, Reasoning: probeText}), probeText)
	call.Calls = append(call.Calls, probeCall)
	can.severalCalls = strings.Count(written(tools, false, user, call), probeValue) > 1

	const start = `{"name":"` + probeName + `",`
	if strings.HasPrefix(called, asked+start+`"parameters":`+probeCall.Arguments+"}") {
		can.knownForm, can.form = true, Llama
	} else {
		can.knownForm = strings.Contains(called, CallOpen+start+`"arguments":`+probeCall.Arguments+"}"+CallClose)
	}
	return can
}

// forReplies asks for calls in a form that can be read.
func (can abilities) forReplies() adaptation {
	return adaptation{
		describeTools: !can.tools || can.calls && !can.knownForm, hasSystem: can.system,
		writeCalls: !can.knownForm, splitCalls: can.knownForm && !can.severalCalls,
		writeResults: !can.results, resultsFollowCalls: !can.knownForm,
	}
}

// forExamples keeps a template's own form, whatever that is, and loses no reasoning.
func (can abilities) forExamples(c Conversation) (a adaptation) {
	if c.usesTools() && (!can.tools || !can.calls || !can.results) {
		a = can.forReplies()
	}
	a.forExamples, a.splitCalls, a.writeReasoning = true, can.knownForm && !can.severalCalls, !can.reasoning
	a.unwrapResults = c.usesTools() && (can.wrapsResults || a.writeResults || a.resultsFollowCalls)
	a.dropTools = c.listsTools()
	return a
}

// squeeze drops white space, with which templates are free.
func squeeze(text string) string { return strings.Join(strings.Fields(text), "") }
