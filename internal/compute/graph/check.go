package graph

import (
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

// Trace builds a small graph of n to find any mistake in its definition, and sets its Fingerprint and the shapes of its pages.
func (n *Network) Trace() error {
	g, err := build(n, Options{Purpose: Generate, Rows: 2, LogitRows: 2})
	if err != nil {
		return err
	}
	plan, err := lower(g, dtype.F32)
	if err != nil {
		return err
	}
	plan.dropUnneeded()
	used := map[*Param]bool{}
	for _, s := range plan.steps {
		for _, v := range slices.Concat(s.weights, s.biases) {
			used[v.param] = true
		}
	}
	for _, p := range n.Params {
		if !used[p] {
			return fmt.Errorf("%s is declared, but has no effect on the logits", p.Name)
		}
		delete(used, p)
	}
	for p := range used {
		return fmt.Errorf("%s was declared too late, or for another model; declare it just before the function that you return", p.Name)
	}
	n.Pages, n.WindowPages = g.pages, g.windowPages
	n.Fingerprint = plan.fingerprint()
	return nil
}

// fingerprint is saved with models, so what goes into it must not change.
func (p *Plan) fingerprint() string {
	hash, madeBy := crc32.NewIEEE(), map[*value]int{}
	for i, s := range p.steps {
		op := &s.op
		fmt.Fprintf(hash, "%v %v %d %d %d %d %d %d %.4g %.4g;", op.Kind, op.Exact, op.Function, op.FirstCol,
			op.Heads, op.KVHeads, op.HeadDim, op.Window, []float32{op.Multiplier, op.Scale}, op.Frequencies)
		for _, v := range s.in {
			fmt.Fprint(hash, madeBy[v], ";")
		}
		for _, v := range s.weights {
			fmt.Fprint(hash, v.param.Name, ";")
		}
		madeBy[s.out[0]] = i
	}
	return fmt.Sprintf("%08x", hash.Sum32())
}
