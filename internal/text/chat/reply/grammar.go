package reply

import (
	"strings"
	"sync"

	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/internal/text/grammar"
)

// Grammar is the replies whose answer is calls of the tools or, unless one is required, content.
// A nil content is any text in which a Parser finds no call.
func (l Layout) Grammar(content *grammar.Grammar, callRequired bool) *grammar.Grammar {
	var answer *grammar.Grammar
	switch {
	case len(l.Tools) == 0:
		answer = content
	case callRequired:
		answer = l.calls()
	case content != nil:
		answer = grammar.Choice(l.calls(), content)
	case l.Form == chat.Llama:
		answer = grammar.Choice(l.calls(), llamaText())
	default:
		answer = grammar.Sequence(hermesText(), optional(l.calls()))
	}
	switch reasoning := grammar.Until(chat.ThinkClose); l.Thinking {
	case chat.MustThink:
		return grammar.Sequence(reasoning, answer)
	case chat.MayThink:
		return grammar.Sequence(optional(grammar.Sequence(grammar.Spaces(), grammar.Literal(chat.ThinkOpen), reasoning)), answer)
	}
	return answer
}

// calls are laid out as the templates write them.
func (l Layout) calls() *grammar.Grammar {
	opening, key, closing := chat.CallOpen+"\n", "arguments", "}\n"+chat.CallClose
	if l.Form == chat.Llama {
		opening, key, closing = "", "parameters", "}"
	}
	named := make([]*grammar.Grammar, len(l.Tools))
	for i, tool := range l.Tools {
		named[i] = grammar.Sequence(grammar.Literal(tool.Name+`", "`+key+`":`), tool.Arguments)
	}
	call := grammar.Sequence(grammar.Literal(opening+`{"name": "`), grammar.Choice(named...), grammar.Literal(closing))
	if l.OneCall || l.Form == chat.Llama {
		return grammar.Sequence(grammar.Spaces(), call)
	}
	return grammar.Sequence(grammar.Spaces(), call, grammar.Repeat(grammar.Sequence(grammar.Literal("\n"), call), 0, -1))
}

func optional(g *grammar.Grammar) *grammar.Grammar { return grammar.Repeat(g, 0, 1) }

func byteOtherThan(excluded string) *grammar.Grammar {
	var options []*grammar.Grammar
	for b := range 256 {
		if strings.IndexByte(excluded, byte(b)) < 0 {
			options = append(options, grammar.Literal(string([]byte{byte(b)})))
		}
	}
	return grammar.Choice(options...)
}

// hermesText is any text without the marker that opens a call, whose first byte comes only once in it.
var hermesText = sync.OnceValue(func() *grammar.Grammar {
	first, marker := chat.CallOpen[:1], chat.CallOpen
	plain := grammar.Repeat(byteOtherThan(first), 0, -1)
	falseStart := grammar.Choice()
	for i := len(marker) - 1; i > 0; i-- {
		next := marker[i : i+1]
		falseStart = optional(grammar.Choice(grammar.Sequence(byteOtherThan(first+next), plain), grammar.Sequence(grammar.Literal(next), falseStart)))
	}
	return grammar.Sequence(plain, grammar.Repeat(grammar.Sequence(grammar.Literal(first), falseStart), 0, -1))
})

// llamaText is any text that starts neither as a call nor as a marker before one.
var llamaText = sync.OnceValue(func() *grammar.Grammar {
	return grammar.Sequence(grammar.Spaces(), optional(grammar.Sequence(byteOtherThan(space+"{<"), grammar.Repeat(byteOtherThan(""), 0, -1))))
})
