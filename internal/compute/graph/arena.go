package graph

import (
	"cmp"
	"slices"
)

// arenaAlignment suits both cache lines and the GPU's matrix libraries.
const arenaAlignment = 256

// block is memory that is in use from step first to step last.
type block struct {
	first, last  int
	size, offset int
	values       []*value
}

// placeValues gives every value an offset, so that two share memory only if they
// are never live together. Placing the largest first leaves few gaps.
func (p *Plan) placeValues() {
	blocks := p.lifetimes()
	slices.SortStableFunc(blocks, func(a, b *block) int { return cmp.Compare(b.size, a.size) })
	var placed []*block // by offset
	for _, b := range blocks {
		for _, other := range placed {
			if other.offset >= b.offset+b.size {
				break
			}
			if other.first <= b.last && b.first <= other.last {
				b.offset = max(b.offset, other.offset+other.size)
			}
		}
		at, _ := slices.BinarySearchFunc(placed, b, func(a, b *block) int { return cmp.Compare(a.offset, b.offset) })
		placed = slices.Insert(placed, at, b)
		for _, v := range b.values {
			v.offset = b.offset
		}
		p.ArenaBytes = max(p.ArenaBytes, b.offset+b.size)
	}
}

func (p *Plan) lifetimes() []*block {
	lastRead := map[*value]int{}
	for i, s := range p.steps {
		for _, v := range s.reads() {
			lastRead[v] = i
		}
	}
	lastRead[p.output] = len(p.steps)

	var blocks []*block
	blockOf := map[*value]*block{}
	for i, s := range p.steps {
		inPlace := s.op.Kind.Definition().InPlace && lastRead[s.in[0]] == i
		for _, v := range s.out {
			if inPlace {
				blockOf[v] = blockOf[s.in[0]]
			} else {
				size := (v.rows*v.cols*v.typ.Size() + arenaAlignment - 1) / arenaAlignment * arenaAlignment
				blockOf[v] = &block{first: i, size: size}
				blocks = append(blocks, blockOf[v])
			}
			b := blockOf[v]
			b.last, b.values = p.lastFused(min(max(i, lastRead[v]), len(p.steps)-1)), append(b.values, v)
		}
	}
	return blocks
}
