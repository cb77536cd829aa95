package treeview

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/human"
)

// Trace tells how the tree grows. Step n gives every open path its nth token.
func Trace(w io.Writer, tree *inference.Tree) error {
	type path struct {
		node *inference.TreeNode
		text string
	}
	out := bufio.NewWriter(w)
	fmt.Fprintf(out, "Prompt: %s\n", quote(tree.Root.Text))
	var open []path
	if len(tree.Root.Children) > 0 {
		open = []path{{node: tree.Root}}
	}
	for step := 1; len(open) > 0; step++ {
		fmt.Fprintf(out, "\nStep %d\n", step)
		var next []path
		for _, p := range open {
			fmt.Fprintf(out, "  Text so far: %s\n    Entropy: %s\n", quote(p.text[:human.WholeCharacters(p.text)]), entropy(p.node))
			kind := "Linear"
			if p.node.IsBranchPoint() {
				kind = "Branching"
			}
			for _, child := range p.node.Children {
				fmt.Fprintf(out, "    %s token: %s, probability %.4g%s\n", kind, quote(child.Text), child.Probability, outcome(child))
				if len(child.Children) > 0 {
					next = append(next, path{child, p.text + child.Text})
				}
			}
			if p.node.Omitted > 0 {
				fmt.Fprintf(out, "    %s more cut by the node limit\n", human.Count(p.node.Omitted))
			}
		}
		open = next
		fmt.Fprintf(out, "  Open branches: %d\n", len(open))
	}
	return out.Flush()
}

func quote(text string) string { return `"` + human.EscapeLine(text) + `"` }

func entropy(n *inference.TreeNode) string {
	if math.IsNaN(n.Entropy) {
		return "unknown"
	}
	return fmt.Sprintf("%.3f nats", n.Entropy)
}

func outcome(n *inference.TreeNode) string {
	if n.FinishReason == "" {
		return ""
	}
	return ", " + explain(n.FinishReason)
}

func explain(reason inference.FinishReason) string {
	switch reason {
	case inference.FinishEOS:
		return "reached the end of text"
	case inference.FinishContext:
		return "reached the end of the context"
	case inference.FinishNodes:
		return "cut by the node limit"
	}
	return "reached the token limit"
}

// Sequences lists each leaf's whole text, the prompt included. Control characters
// other than newline and tab are spelled out.
func Sequences(w io.Writer, tree *inference.Tree) error {
	out := bufio.NewWriter(w)
	for i, leaf := range tree.Leaves() {
		fmt.Fprintf(out, "Leaf Node: %d\nBranch Points: %d\nSequence: %s\n%s\n",
			i+1, leaf.BranchPoints, human.Escape(tree.Root.Text+leaf.Text), strings.Repeat("-", 50))
	}
	return out.Flush()
}
