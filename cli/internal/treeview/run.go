// Package treeview shows an [inference.Tree]: in a terminal, as a trace, as a list of
// sequences, as JSON and as a web page. Whatever the model wrote stays text in each.
package treeview

import (
	"fmt"
	"math"
	"slices"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/human"
)

// run is a stretch of nodes without a branch, which the views show as one line.
type run struct {
	nodes []*inference.TreeNode
	// pieces has each node's text. A character that spans nodes belongs to the one
	// that completes it, even when a branch lies between them.
	pieces []string
	// held is the start of a character that the next runs complete.
	held string
}

// newRun starts at first, with the bytes that the run before it held back.
func newRun(first *inference.TreeNode, held string) run {
	r := run{held: held}
	for n := first; ; n = n.Children[0] {
		var text string
		text, r.held = piece(n, r.held)
		r.nodes, r.pieces = append(r.nodes, n), append(r.pieces, text)
		if len(n.Children) == 0 || n.IsBranchPoint() {
			return r
		}
	}
}

func (r run) last() *inference.TreeNode { return r.nodes[len(r.nodes)-1] }

// piece is the held bytes and n's, less the start of a character, which is held in turn.
func piece(n *inference.TreeNode, held string) (text, stillHeld string) {
	text = held + n.Text
	if len(n.Children) == 0 {
		return text, ""
	}
	end := human.WholeCharacters(text)
	return text[:end], text[end:]
}

// percent keeps two digits down to one in a million, and says 100% only of certainty.
func percent(probability float64) string {
	switch p := 100 * probability; {
	case p >= 99.5 && p < 100:
		return ">99%"
	case p >= 9.95:
		return fmt.Sprintf("%.0f%%", p)
	case p < 0.0001:
		return "<0.0001%"
	default:
		return fmt.Sprintf("%.2g%%", p)
	}
}

func pathPercent(n *inference.TreeNode) string { return percent(math.Exp(n.LogProb)) }

// Summary counts the leaves and the nodes.
func Summary(tree *inference.Tree) string {
	return counted(len(tree.Leaves()), "leaf", "leaves") + ", " + counted(tree.Nodes, "node", "nodes")
}

// WhyOnePath starts a sentence on a tree that the threshold left without a branch.
// For any other it is empty.
func WhyOnePath(tree *inference.Tree, options inference.TreeOptions) string {
	path := newRun(tree.Root, "")
	if tree.Nodes == 0 || options.Temperature == 0 || options.Threshold == 0 || path.last().IsBranchPoint() {
		return ""
	}
	passed := slices.ContainsFunc(path.nodes[1:], func(n *inference.TreeNode) bool { return n.Probability > options.Threshold })
	if passed {
		return fmt.Sprintf("No step has a second token above the threshold of %v", options.Threshold)
	}
	return fmt.Sprintf("No token passes the threshold of %v, so this is only the likeliest path", options.Threshold)
}

func counted(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return human.Count(n) + " " + many
}

// ending is a word for why a path ended.
func ending(reason inference.FinishReason) string {
	switch reason {
	case inference.FinishEOS:
		return "end"
	case inference.FinishNodes:
		return "cut"
	}
	return string(reason)
}
