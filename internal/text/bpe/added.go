package bpe

import (
	"slices"
	"sort"
	"strings"
	"unicode/utf8"
)

// AddedToken is an entry of added_tokens in tokenizer.json.
type AddedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"` // only where no word character touches it
	LStrip     bool   `json:"lstrip"`      // swallows the white space before it
	RStrip     bool   `json:"rstrip"`      // and after it
	Normalized bool   `json:"normalized"`  // looked for in the normalised text
	Special    bool   `json:"special"`
}

// addedSet finds added tokens in text: the leftmost, and of those the longest.
type addedSet struct {
	tokens     []AddedToken // sorted by content
	startsOne  [256]bool
	allSpecial bool
}

func newAddedSet(tokens []AddedToken) addedSet {
	slices.SortStableFunc(tokens, func(a, b AddedToken) int { return strings.Compare(a.Content, b.Content) })
	set := addedSet{tokens: tokens, allSpecial: true}
	for _, token := range tokens {
		set.startsOne[token.Content[0]] = true
		set.allSpecial = set.allSpecial && token.Special
	}
	return set
}

// split passes the stretches of text between added tokens to between, and the
// ids of those tokens to found. If plain, special tokens are left in the text.
func (s *addedSet) split(text string, plain bool, between func(string) error, found func(id int32)) error {
	if len(s.tokens) == 0 || (plain && s.allSpecial) {
		return between(text)
	}
	done := 0
	for start, token := s.find(text, 0); token != nil; {
		end := start + len(token.Content)
		if (!plain || !token.Special) && (!token.SingleWord || standsAlone(text, start, end)) {
			before := text[done:max(done, start)]
			if token.LStrip {
				before = strings.TrimRightFunc(before, isSpace)
			}
			if err := between(before); err != nil {
				return err
			}
			found(token.ID)
			if token.RStrip {
				done = endOfRun(text, max(done, end), space)
			} else {
				done = end
			}
		}
		start, token = s.find(text, end)
	}
	return between(text[done:])
}

func (s *addedSet) find(text string, from int) (int, *AddedToken) {
	first, last := s.tokens[0].Content[0], s.tokens[len(s.tokens)-1].Content[0]
	for i := from; i < len(text); i++ {
		if first == last { // usually '<'
			skip := strings.IndexByte(text[i:], first)
			if skip < 0 {
				break
			}
			i += skip
		}
		if s.startsOne[text[i]] {
			if token := s.longestPrefix(text[i:]); token != nil {
				return i, token
			}
		}
	}
	return 0, nil
}

func (s *addedSet) longestPrefix(text string) *AddedToken {
	for {
		// The last token that sorts no later than text is either the answer or
		// shares with text a beginning that the answer lies within.
		i := sort.Search(len(s.tokens), func(i int) bool { return s.tokens[i].Content > text }) - 1
		if i < 0 {
			return nil
		}
		content, shared := s.tokens[i].Content, 0
		for shared < len(content) && content[shared] == text[shared] {
			shared++
		}
		if shared == len(content) {
			return &s.tokens[i]
		}
		text = text[:shared]
	}
}

func standsAlone(text string, start, end int) bool {
	before, _ := utf8.DecodeLastRuneInString(text[:start])
	after, _ := utf8.DecodeRuneInString(text[end:])
	word := runeSets()["word"]
	return !word.contains(before) && !word.contains(after)
}
