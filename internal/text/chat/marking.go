package chat

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/minigpt-go/minigpt/internal/text/bpe"
)

// The marks come from the private-use planes.
const firstMark, lastMark = 0xf0000, 0x10fffd

// specials indexes a tokenizer's special tokens.
type specials struct {
	byText map[string]bpe.AddedToken
	ids    map[int32]bool
	// longestFirst has their texts.
	longestFirst []string
}

func newSpecials(tokens []bpe.AddedToken) specials {
	s := specials{byText: map[string]bpe.AddedToken{}, ids: map[int32]bool{}}
	for _, token := range tokens {
		if token.Special {
			s.byText[token.Content], s.ids[token.ID] = token, true
		}
	}
	s.longestFirst = slices.SortedFunc(maps.Keys(s.byText), func(a, b string) int { return len(b) - len(a) })
	return s
}

// marking is the template's own text with each special token between two marks,
// characters that no message holds. Only what is marked becomes a special token,
// so messages go in untouched, and no cutting or joining of them can make one.
type marking struct {
	open, close string
	// mark puts them around every special token in a text.
	mark func(string) string
	eos  string
	templateText
}

func (m *marking) unmark(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, m.open, ""), m.close, "")
}

// templateText is what a template can write besides the messages.
type templateText struct {
	literals  []any
	variables []any // names such as bos_token, each before its value
}

func (t *Template) text(change func(string) string) (own templateText) {
	for _, literal := range t.compiled.Literals {
		own.literals = append(own.literals, change(literal))
	}
	for name, text := range t.tokenNames {
		own.variables = append(own.variables, name, change(text))
	}
	return own
}

// markingFor is given every text of a conversation that the template can reach.
func (t *Template) markingFor(texts []string) (*marking, error) {
	if slices.ContainsFunc(texts, func(text string) bool {
		return strings.Contains(text, t.usual.open) || strings.Contains(text, t.usual.close)
	}) {
		return t.newMarking(texts)
	}
	return t.usual, nil
}

func (t *Template) newMarking(texts []string) (*marking, error) {
	marks := unusedMarks(slices.Concat(t.compiled.Literals, t.specials.longestFirst, slices.Collect(maps.Values(t.tokenNames)), texts))
	if len(marks) < 2 {
		return nil, errors.New("the conversation holds every private-use character; remove some of them")
	}
	m := &marking{open: marks[0], close: marks[1]}
	var pairs []string
	for _, text := range t.specials.longestFirst {
		pairs = append(pairs, text, m.open+text+m.close)
	}
	m.mark = strings.NewReplacer(pairs...).Replace
	m.eos = m.mark(t.tokenNames["eos_token"])
	heads, tails := t.specials.aroundRoles()
	m.templateText = t.text(func(literal string) string {
		literal = m.mark(literal)
		if i := slices.IndexFunc(heads, func(head string) bool { return strings.HasSuffix(literal, head) }); i >= 0 {
			literal = strings.TrimSuffix(literal, heads[i]) + m.open + heads[i]
		}
		if i := slices.IndexFunc(tails, func(tail string) bool { return strings.HasPrefix(literal, tail) }); i >= 0 {
			literal = tails[i] + m.close + literal[len(tails[i]):]
		}
		return literal
	})
	return m, nil
}

func unusedMarks(texts []string) (marks []string) {
	used := map[rune]bool{}
	for _, text := range texts {
		for _, r := range text {
			if r >= firstMark {
				used[r] = true
			}
		}
	}
	for r := rune(firstMark); r <= lastMark && len(marks) < 2; r++ {
		if !used[r] {
			marks = append(marks, string(r))
		}
	}
	return marks
}

// aroundRoles returns the ends of the tokens that a template may spell as
// '<|' + role + '|>'.
func (s *specials) aroundRoles() (heads, tails []string) {
	for _, text := range s.longestFirst {
		if head, tail, ok := cutAtRole(text); ok {
			heads, tails = append(heads, head), append(tails, tail)
		}
	}
	return heads, tails
}

func cutAtRole(text string) (head, tail string, ok bool) {
	for _, role := range Roles {
		if head, tail, _ = strings.Cut(text, role); head != "" && tail != "" && !strings.ContainsFunc(head+tail, unicode.IsLetter) {
			return head, tail, true
		}
	}
	return "", "", false
}

// anchor is the place of a special token in marked text and among its ids. The ids
// from there on do not depend on what comes before.
type anchor struct{ start, end, index int }

// encode returns the ids of marked text, and adds to anchors unless that is nil.
func (t *Template) encode(m *marking, text string, anchors *[]anchor) ([]int32, error) {
	return t.encodeAt(bpe.AtStart, m, text, anchors)
}

func (t *Template) encodeAt(place bpe.Place, m *marking, text string, anchors *[]anchor) ([]int32, error) {
	var ids []int32
	var plain strings.Builder
	var previous bpe.AddedToken
	flush := func(next bpe.AddedToken) error {
		stretch := strings.ReplaceAll(plain.String(), m.close, "")
		if previous.RStrip {
			stretch = strings.TrimLeftFunc(stretch, unicode.IsSpace)
		}
		if next.LStrip {
			stretch = strings.TrimRightFunc(stretch, unicode.IsSpace)
		}
		if plain.Reset(); stretch == "" {
			previous, place = next, bpe.AfterAdded
			return nil
		}
		more, err := t.tokenizer.EncodeAt(place, stretch, true)
		ids, previous, place = append(ids, more...), next, bpe.AfterAdded
		return err
	}
	start := -len(m.open)
	for part := range strings.SplitSeq(text, m.open) {
		next := start + len(m.open) + len(part)
		inside, rest, closed := strings.Cut(part, m.close)
		if token, ok := t.specials.byText[inside]; ok && closed && start >= 0 {
			if err := flush(token); err != nil {
				return nil, err
			}
			if anchors != nil {
				*anchors = append(*anchors, anchor{start, next - len(rest), len(ids)})
			}
			ids, part = append(ids, token.ID), rest
		}
		plain.WriteString(part)
		start = next
	}
	if err := flush(bpe.AddedToken{}); err != nil {
		return nil, err
	}
	return ids, nil
}
