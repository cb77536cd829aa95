package grammar

import (
	"iter"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

// cacheBytes bounds the states and masks that a Vocabulary keeps for all grammars. Past it, it starts afresh.
const cacheBytes = 128 << 20

// Vocabulary matches a tokenizer's tokens against grammars. It is safe for concurrent use: its Matchers take turns.
type Vocabulary struct {
	tokens []string
	eos    []int32
	// ordinary has a bit for each token that matches as text.
	ordinary       []uint32
	specials       map[string][]int32
	specialLengths []int
	longest        int

	trie []trieNode
	// twins are the other ids with the same bytes as a token of the trie.
	twins map[int32][]int32
	// plain[n] has the tokens that are at most n characters of a JSON string, with no escape. The last has them all.
	plain [][]uint32

	mutex                     sync.Mutex
	cache                     *cache
	scratchMask, scratchReach []uint32
}

// The trie's two roots.
const (
	wholeTrie = iota
	// quotingTrie has only the tokens that come to a quote or a backslash after plain characters.
	quotingTrie
)

type trieNode struct {
	token, firstChild int32
	children          uint16
	label             byte
	hasTwins          bool
}

// NewVocabulary takes each id's bytes, or "" for an id that has none. Special tokens and those of eos never match as
// text. special may be nil.
func NewVocabulary(tokens []string, special func(id int32) bool, eos []int32) *Vocabulary {
	v := &Vocabulary{tokens: slices.Clone(tokens), specials: map[string][]int32{}, twins: map[int32][]int32{}}
	v.eos = slices.DeleteFunc(slices.Clone(eos), func(id int32) bool { return !v.contains(id) })
	v.ordinary, v.scratchMask, v.scratchReach = v.newMask(), v.newMask(), v.newMask()
	v.plain = [][]uint32{v.newMask()}
	var ordinary, quoting []int32
	for i, text := range tokens {
		id := int32(i)
		switch {
		case text == "" || slices.Contains(v.eos, id):
			continue
		case special != nil && special(id):
			v.specials[text] = append(v.specials[text], id)
			v.specialLengths = append(v.specialLengths, len(text))
			continue
		}
		ordinary, v.longest = append(ordinary, id), max(v.longest, len(text))
		allow(v.ordinary, id)
		if count, rest := plainPrefix(text); rest == "" {
			for len(v.plain) <= count {
				v.plain = append(v.plain, nil)
			}
			if v.plain[count] == nil {
				v.plain[count] = v.newMask()
			}
			allow(v.plain[count], id)
		} else if rest[0] == '"' || rest[0] == '\\' {
			quoting = append(quoting, id)
		}
	}
	for n := 1; n < len(v.plain); n++ {
		if v.plain[n] == nil {
			v.plain[n] = v.plain[n-1]
			continue
		}
		for i, word := range v.plain[n-1] {
			v.plain[n][i] |= word
		}
	}
	slices.Sort(v.specialLengths)
	v.specialLengths = slices.Compact(v.specialLengths)

	v.trie = []trieNode{{token: -1}, {token: -1}}
	for root, ids := range [][]int32{wholeTrie: ordinary, quotingTrie: quoting} {
		slices.SortFunc(ids, func(a, b int32) int { return strings.Compare(tokens[a], tokens[b]) })
		v.growTrie(root, ids, 0)
	}
	v.cache = newCache(v, cacheBytes)
	return v
}

// plainPrefix counts the characters at the start of text that a JSON string takes as they are. The last may be cut short.
func plainPrefix(text string) (count int, rest string) {
	for ; text != ""; count++ {
		if !utf8.FullRuneInString(text) {
			return count + 1, ""
		}
		r, size := utf8.DecodeRuneInString(text)
		if r < ' ' || r == '"' || r == '\\' || r == utf8.RuneError && size == 1 {
			break
		}
		text = text[size:]
	}
	return count, text
}

// growTrie puts sorted tokens, which share their first depth bytes, at and below a node.
func (v *Vocabulary) growTrie(node int, ids []int32, depth int) {
	whole := 0
	for whole < len(ids) && len(v.tokens[ids[whole]]) == depth {
		whole++
	}
	if whole > 0 {
		v.trie[node].token = ids[0]
	}
	if whole > 1 {
		v.trie[node].hasTwins, v.twins[ids[0]] = true, slices.Clone(ids[:whole])
	}
	ids = ids[whole:]
	first := len(v.trie)
	starts := make([]int, 0, 8)
	for i, id := range ids {
		if label := v.tokens[id][depth]; i == 0 || label != v.trie[len(v.trie)-1].label {
			v.trie, starts = append(v.trie, trieNode{token: -1, label: label}), append(starts, i)
		}
	}
	v.trie[node].firstChild, v.trie[node].children = int32(first), uint16(len(starts))
	starts = append(starts, len(ids))
	for i := range len(starts) - 1 {
		v.growTrie(first+i, ids[starts[i]:starts[i+1]], depth+1)
	}
}

func (v *Vocabulary) newMask() []uint32 { return make([]uint32, (len(v.tokens)+31)/32) }

func (v *Vocabulary) contains(id int32) bool { return id >= 0 && int(id) < len(v.tokens) }

// specialsStarting gives the special tokens that text starts with.
func (v *Vocabulary) specialsStarting(text string) iter.Seq[int32] {
	return func(yield func(int32) bool) {
		for _, length := range v.specialLengths {
			if length > len(text) {
				return
			}
			for _, id := range v.specials[text[:length]] {
				if !yield(id) {
					return
				}
			}
		}
	}
}
