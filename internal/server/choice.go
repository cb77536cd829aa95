package server

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/internal/text/chat/reply"
)

// choice follows one sequence. A whole response is one advance and a stream is many, so the two agree.
type choice struct {
	server *server
	job    *job
	index  int
	begun  bool
	// sentText is how much of Result.Text has gone out, but for held, the start of a character.
	sentText int
	held     string
	// sentTokens new tokens have gone out, and spell sentTokenBytes.
	sentTokens, sentTokenBytes int
	// hidden bytes at the start of the next tokens are no part of the text.
	hidden  int
	offsets characterCounter
	// parser is that of a chat.
	parser *reply.Parser
}

// progress is what a choice has gained.
type progress struct {
	index int
	first bool
	text  string
	// reasoning and calls are a chat's, and earlierCalls have gone out before these.
	reasoning    string
	calls        []chat.Call
	earlierCalls int
	mayCall      bool
	// tokens is nil unless log probabilities were asked for.
	tokens []scoredToken
	finish *string
}

func (p progress) isEmpty() bool {
	return !p.first && p.text == "" && p.reasoning == "" && len(p.calls) == 0 && len(p.tokens) == 0 && p.finish == nil
}

type candidate struct {
	bytes   string
	logProb float64
}

type scoredToken struct {
	candidate
	// unscored marks a prompt's first token, which nothing predicts.
	unscored bool
	// shown is the part of its bytes that is in the text, from the character at offset on.
	shown  string
	offset int
	top    []candidate
}

func (c *choice) advance(r *inference.Result) progress {
	p := progress{index: c.index, first: !c.begun, finish: finishReason(r.FinishReason)}
	if c.job.options.LogProbs {
		p.tokens = []scoredToken{}
	}
	if !c.begun {
		c.begin(r, &p)
	}
	// An echoed prompt may end within a character, which the engine does not know of.
	text := c.held + r.Text[c.sentText:]
	whole := len(text)
	if p.finish == nil {
		whole = human.WholeCharacters(text)
	}
	p.text, c.held, c.sentText = text[:whole], text[whole:], len(r.Text)
	if c.parser != nil {
		c.takeApart(&p)
	}

	// A token goes out with the first of its text, and so never if it lies within a stop string.
	all := p.finish != nil && r.FinishReason != inference.FinishStop
	for ; p.tokens != nil && c.sentTokens < len(r.TokenIDs) && (all || c.sentTokenBytes < len(r.Text)); c.sentTokens++ {
		token := c.score(r.TokenIDs[c.sentTokens], r.LogProbs, r.TopLogProbs, c.sentTokens)
		p.tokens = append(p.tokens, token)
		c.sentTokenBytes += len(token.shown)
	}
	return p
}

// takeApart leaves only the content in a chat's text.
func (c *choice) takeApart(p *progress) {
	p.earlierCalls, p.mayCall = c.parser.Calls, len(c.parser.Tools) > 0
	parts := c.parser.Add(p.text, p.finish != nil)
	p.text, p.reasoning, p.calls = parts.Content, parts.Reasoning, parts.Calls
	if p.finish != nil && *p.finish == "stop" && c.parser.Calls > 0 {
		p.finish = new("tool_calls")
	}
}

// begin echoes the prompt, if asked to.
func (c *choice) begin(r *inference.Result, p *progress) {
	if c.begun = true; c.job.layout != nil {
		c.parser = reply.NewParser(*c.job.layout)
	}
	if c.job.echo != nil {
		text := c.server.spell(r.PromptTokenIDs)
		prompt := c.index / c.job.options.Samples
		if c.hidden = c.job.echo[prompt]; len(c.job.prompts[prompt]) == 0 {
			c.hidden = len(text) // the token that the engine started from
		}
		c.held = text[c.hidden:]
		for i := 0; p.tokens != nil && i < len(r.PromptTokenIDs); i++ {
			p.tokens = append(p.tokens, c.score(r.PromptTokenIDs[i], r.PromptLogProbs, r.PromptTopLogProbs, i-1))
		}
	}
	c.hidden = 0
	startsText := c.job.options.IsReply != nil || len(r.PromptTokenIDs) == 1 && slices.Contains(c.server.starts, r.PromptTokenIDs[0])
	if startsText && (*bpe.Tokenizer)(c.server.Tokenizer).StripsSpace() &&
		len(r.TokenIDs) > 0 && strings.HasPrefix(c.server.spell(r.TokenIDs[:1]), " ") {
		c.hidden = 1
	}
}

// score describes the next token of the text, whose scores are at index at, or nowhere if that is negative.
func (c *choice) score(id int32, logProbs []float64, tops [][]inference.TokenLogProb, at int) scoredToken {
	piece, _ := c.server.Tokenizer.Token(id)
	hidden := min(c.hidden, len(piece))
	c.hidden -= hidden
	token := scoredToken{candidate: candidate{bytes: piece}, shown: piece[hidden:], unscored: at < 0}
	token.offset = c.offsets.add(token.shown)
	if token.unscored {
		return token
	}
	token.logProb = finite(logProbs[at])
	if at < len(tops) {
		for _, top := range tops[at] {
			piece, _ := c.server.Tokenizer.Token(top.ID)
			token.top = append(token.top, candidate{piece, finite(top.LogProb)})
		}
	}
	return token
}

// spell joins the bytes of tokens. An id that has a row in the model but no token has none.
func (s *server) spell(ids []int32) string {
	var text strings.Builder
	for _, id := range ids {
		piece, _ := s.Tokenizer.Token(id)
		text.WriteString(piece)
	}
	return text.String()
}

// finite gives an impossible token OpenAI's number for it, since JSON has no infinity.
func finite(logProb float64) float64 {
	if math.IsInf(logProb, -1) {
		return -9999
	}
	return logProb
}

func finishReason(reason inference.FinishReason) *string {
	switch reason {
	case "":
		return nil
	case inference.FinishLength, inference.FinishContext:
		return new("length")
	}
	return new("stop")
}

// characterCounter counts the code points of a text that comes in pieces.
type characterCounter struct {
	count   int
	partial string
}

// add returns the index of the character that holds the piece's first byte.
func (c *characterCounter) add(piece string) (offset int) {
	text := c.partial + piece
	whole := human.WholeCharacters(text)
	offset = c.count
	for at := 0; at < whole; c.count++ {
		_, size := utf8.DecodeRuneInString(text[at:])
		if at += size; at <= len(c.partial) {
			offset++
		}
	}
	c.partial = text[whole:]
	return offset
}

// tokenName is a token as text. One with part of a character is spelled as OpenAI does, after prefix.
func tokenName(bytes, prefix string) string {
	if utf8.ValidString(bytes) {
		return bytes
	}
	name := []byte(prefix)
	for _, b := range []byte(bytes) {
		name = fmt.Appendf(name, `\x%02x`, b)
	}
	return string(name)
}
