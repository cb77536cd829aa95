package graph

import (
	"fmt"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

// Trace builds a small graph of n to find any mistake in its definition, and sets the shapes of its pages.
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
		return fmt.Errorf("%s was declared for another model; declare layers anew in each call", p.Name)
	}
	n.Pages, n.WindowPages = g.pages, g.windowPages
	return nil
}
