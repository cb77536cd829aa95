package grammar

import (
	"encoding/binary"
	"fmt"
	"regexp/syntax"
	"slices"
	"unicode"
)

// maxStates bounds the automaton of a string's patterns.
const maxStates = 10_000

// automaton is deterministic, reads code points, and starts in state 0.
type automaton struct {
	states []state
	// endings[n][s] is the length of the shortest text of n or more characters that state s accepts, or unbounded.
	endings [][]int32
}

type state struct {
	moves   []move
	accepts bool
	// acceptsAll is whether any text from here is accepted, and neverFails whether any can be continued into one that is.
	acceptsAll, neverFails bool
	// total is whether every character has a move.
	total bool
}

type move struct {
	on class
	to int
}

func (a *automaton) canEnd(state, least, most int) bool {
	length := int(a.endings[least][state])
	return length != unbounded && length <= most
}

func (c *compiler) accepts(a *automaton, text string, at *value) bool {
	s := &a.states[0]
	for _, r := range text {
		i := slices.IndexFunc(s.moves, func(m move) bool { return c.spend(at, len(m.on)/8) && m.on.has(r) })
		if i < 0 {
			return false
		}
		s = &a.states[s.moves[i].to]
	}
	return s.accepts
}

// automaton accepts the strings that match all the patterns.
func (c *compiler) automaton(patterns []pattern) *automaton {
	at := patterns[0].source
	var key []byte
	for _, p := range patterns {
		key = fmt.Appendf(key, "%d %s", len(p.text), p.text)
	}
	if a := c.automata[string(key)]; !c.spend(at, len(key)/8) || a != nil {
		return a
	}
	if len(c.automata) == maxPatterns {
		c.fail(at.errorf("passes the limit of %d different patterns and formats", maxPatterns))
		return nil
	}
	b := &subsets{compiler: c, at: at, numbers: map[string]int{}}
	for _, p := range patterns {
		conditions, err := p.conditions()
		if err != nil {
			c.fail(p.source.errorf("has a pattern that is not supported: %v", err))
			return nil
		}
		for _, condition := range conditions {
			if !b.include(condition) {
				return nil
			}
		}
	}
	a := b.build()
	if c.err == nil {
		c.classify(a, at)
	}
	c.automata[string(key)] = a
	return a
}

// classify measures each state's shortest ending, and marks the states that need not look at the text.
func (c *compiler) classify(a *automaton, at *value) {
	sources := make([][]int, len(a.states))
	shortest := make([]int32, len(a.states))
	var queue []int
	for i, s := range a.states {
		if shortest[i] = unbounded; s.accepts {
			shortest[i], queue = 0, append(queue, i)
		}
		for _, m := range s.moves {
			sources[m.to] = append(sources[m.to], i)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, i := range sources[queue[0]] {
			if shortest[i] == unbounded {
				shortest[i], queue = shortest[queue[0]]+1, append(queue, i)
			}
		}
	}
	a.endings = [][]int32{shortest}

	// leadsTo marks the states from which one that is bad can be reached.
	leadsTo := func(bad func(i int) bool) []bool {
		marked := make([]bool, len(a.states))
		var mark func(i int)
		mark = func(i int) {
			if !marked[i] {
				marked[i] = true
				for _, source := range sources[i] {
					mark(source)
				}
			}
		}
		for i := range a.states {
			if bad(i) {
				mark(i)
			}
		}
		return marked
	}
	refuses := leadsTo(func(i int) bool { return !a.states[i].total || !a.states[i].accepts })
	fails := leadsTo(func(i int) bool { return !a.states[i].total || shortest[i] == unbounded })
	for i := range a.states {
		a.states[i].acceptsAll, a.states[i].neverFails = !refuses[i], !fails[i]
	}
	c.spend(at, 20*len(a.states))
}

// measureEndings extends a.endings to least, and reports whether to go on.
func (c *compiler) measureEndings(a *automaton, least int, at *value) bool {
	for len(a.endings) <= least {
		previous, row := a.endings[len(a.endings)-1], make([]int32, len(a.states))
		work := 10
		for i, s := range a.states {
			row[i] = unbounded
			for _, m := range s.moves {
				if previous[m.to] != unbounded {
					row[i] = min(row[i], previous[m.to]+1)
				}
			}
			work += 2 + len(s.moves)
		}
		if !c.spend(at, work) {
			return false
		}
		a.endings = append(a.endings, row)
		c.size += 48 + 4*len(row)
	}
	return true
}

// subsets builds one automaton from several programs. A state is the set of instructions that wait for a character.
type subsets struct {
	*compiler
	at           *value
	instructions []instruction
	programs     []program
	// cuts are the code points at which some instruction starts or stops matching. Two in a row bound a letter.
	cuts    []rune
	sets    [][]int
	numbers map[string]int
	visited []int
	visit   int
}

type instruction struct {
	op         syntax.InstOp
	out, other int
	empty      syntax.EmptyOp
	spans      []span
	program    int
}

type program struct {
	start   int
	negated bool
}

func (b *subsets) include(c condition) bool {
	base := len(b.instructions)
	for _, in := range c.program.Inst {
		spans := spansOf(&in)
		b.instructions = append(b.instructions, instruction{in.Op, base + int(in.Out), base + int(in.Arg), syntax.EmptyOp(in.Arg), spans, len(b.programs)})
		for _, s := range spans {
			b.cuts = append(b.cuts, s.low, s.high+1)
		}
		if !b.spend(b.at, 20+10*len(spans)) {
			return false
		}
	}
	start := base + c.program.Start
	if c.program.StartCond()&syntax.EmptyBeginText == 0 {
		// The match may start after any characters.
		skip := len(b.instructions)
		b.instructions = append(b.instructions,
			instruction{op: syntax.InstAlt, out: start, other: skip + 1, program: len(b.programs)},
			instruction{op: syntax.InstRune, out: skip, spans: []span{{0, unicode.MaxRune}}, program: len(b.programs)})
		start = skip
	}
	b.programs = append(b.programs, program{start, c.negated})
	return true
}

func spansOf(in *syntax.Inst) []span {
	var spans []span
	if len(in.Rune) == 1 {
		r := in.Rune[0]
		spans = append(spans, span{r, r})
		for f := unicode.SimpleFold(r); syntax.Flags(in.Arg)&syntax.FoldCase != 0 && f != r; f = unicode.SimpleFold(f) {
			spans = append(spans, span{f, f})
		}
	}
	for i := 0; i+1 < len(in.Rune); i += 2 {
		spans = append(spans, span{in.Rune[i], in.Rune[i+1]})
	}
	return spans
}

// closure follows the instructions that read nothing. A program that has matched keeps only its match.
func (b *subsets) closure(from []int, context syntax.EmptyOp) (set []int, matched []bool) {
	b.visit++
	matched = make([]bool, len(b.programs))
	b.work += 10 + len(matched)
	for stack := slices.Clone(from); len(stack) > 0; b.work += 2 {
		i := stack[len(stack)-1]
		if stack = stack[:len(stack)-1]; b.visited[i] == b.visit {
			continue
		}
		b.visited[i] = b.visit
		switch in := &b.instructions[i]; {
		case in.op == syntax.InstAlt || in.op == syntax.InstAltMatch:
			stack = append(stack, in.out, in.other)
		case in.op == syntax.InstNop || in.op == syntax.InstCapture || in.op == syntax.InstEmptyWidth && in.empty&^context == 0:
			stack = append(stack, in.out)
		case in.op == syntax.InstMatch:
			matched[in.program], set = true, append(set, i)
		case in.spans != nil || in.op == syntax.InstEmptyWidth && in.empty == syntax.EmptyEndText:
			set = append(set, i)
		}
	}
	slices.Sort(set)
	b.work += 3 * len(set)
	return slices.DeleteFunc(set, func(i int) bool {
		return matched[b.instructions[i].program] && b.instructions[i].op != syntax.InstMatch
	}), matched
}

// number is the state that some instructions lead to, or -1 if no text from there can be accepted.
func (b *subsets) number(from []int) int {
	set, matched := b.closure(from, 0)
	alive := make([]bool, len(b.programs))
	for _, i := range set {
		alive[b.instructions[i].program] = true
	}
	for i, p := range b.programs {
		if p.negated && matched[i] || !p.negated && !alive[i] {
			return -1
		}
	}
	key := packNumbers(set)
	n, ok := b.numbers[key]
	if !ok {
		n, b.numbers[key], b.sets = len(b.sets), len(b.sets), append(b.sets, set)
	}
	return n
}

func packNumbers(numbers []int) string {
	packed := make([]byte, 0, 64)
	for _, n := range numbers {
		packed = binary.AppendUvarint(packed, uint64(n))
	}
	return string(packed)
}

func (b *subsets) build() *automaton {
	b.cuts = append(b.cuts, 0, lastBeforeSurrogates+1, firstAfterSurrogates, unicode.MaxRune+1)
	slices.Sort(b.cuts)
	b.cuts = slices.Compact(b.cuts)
	b.visited = make([]int, len(b.instructions))
	var starts []int
	for _, p := range b.programs {
		starts = append(starts, p.start)
	}
	first, _ := b.closure(starts, syntax.EmptyBeginText)
	b.sets = [][]int{first}

	a := &automaton{}
	targets := make([][]int, len(b.cuts)-1)
	for n := 0; n < len(b.sets) && b.spend(b.at, 50+len(targets)); n++ {
		if n == maxStates {
			b.fail(b.at.errorf("has a pattern that needs more than %d states; simplify it", maxStates))
			break
		}
		context := syntax.EmptyEndText
		if n == 0 {
			context |= syntax.EmptyBeginText
		}
		s := b.moves(b.sets[n], targets)
		_, matched := b.closure(b.sets[n], context)
		s.accepts = slices.EqualFunc(b.programs, matched, func(p program, matched bool) bool { return matched != p.negated })
		a.states = append(a.states, s)
	}
	return a
}

// moves gives the state of a set, less whether it accepts. targets is scratch, with a list for each letter.
func (b *subsets) moves(set []int, targets [][]int) state {
	for letter := range targets {
		targets[letter] = targets[letter][:0]
	}
	for _, i := range set {
		in := &b.instructions[i]
		spans, out := in.spans, in.out
		if in.op == syntax.InstMatch {
			spans, out = []span{{0, unicode.MaxRune}}, i
		}
		for _, s := range spans {
			letter, _ := slices.BinarySearch(b.cuts, s.low)
			for b.work += 2; b.cuts[letter] <= s.high; letter, b.work = letter+1, b.work+1 {
				targets[letter] = append(targets[letter], out)
			}
		}
		if !b.spend(b.at, 1) {
			return state{}
		}
	}
	s := state{total: true}
	numbers, classes := map[string]int{}, map[int][]span{}
	for letter, outs := range targets {
		low, high := b.cuts[letter], b.cuts[letter+1]-1
		if low > lastBeforeSurrogates && low < firstAfterSurrogates {
			continue
		}
		to := -1
		if len(outs) > 0 && b.spend(b.at, 5) {
			key := packNumbers(outs)
			var known bool
			if to, known = numbers[key]; !known {
				to = b.number(outs)
				numbers[key] = to
			}
		}
		switch spans := classes[to]; {
		case to < 0:
			s.total = false
		case spans == nil:
			s.moves, classes[to] = append(s.moves, move{to: to}), []span{{low, high}}
		case spans[len(spans)-1].high == low-1:
			spans[len(spans)-1].high = high
		default:
			classes[to] = append(spans, span{low, high})
		}
	}
	b.size += 64
	for i, m := range s.moves {
		s.moves[i].on = newClass(classes[m.to]...)
		b.size += 48 + len(s.moves[i].on)
	}
	return s
}
