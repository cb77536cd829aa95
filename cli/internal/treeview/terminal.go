package treeview

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/rivo/uniseg"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/human"
)

// Options control [Terminal]. The zero value is plain text that is never wrapped.
type Options struct {
	// Width is the terminal's, in columns; 0 turns wrapping off.
	Width  int
	Colour bool
	// Prompt, unless empty, is shown in place of the root's own text: the user's
	// message, say, without the chat template around it.
	Prompt string
}

// minTextColumns is the least room that the guides leave for text.
const minTextColumns = 24

// Terminal draws the tree with a line for each run of tokens without a branch. A line
// starts with its first token's probability, and ends in [B] at a branch point or,
// at a leaf, in the reason and the whole path's probability.
func Terminal(w io.Writer, tree *inference.Tree, options Options) error {
	t := &terminal{out: bufio.NewWriter(w), options: options}
	root := newRun(tree.Root, "")
	prompt := root.pieces[0]
	if options.Prompt != "" {
		prompt = options.Prompt
	}
	spans := []span{{human.EscapeLine(prompt), bold}}
	// What follows a stand-in for the prompt does not continue its sentence.
	if options.Prompt != "" && len(root.nodes) > 1 {
		t.line(nil, nil, span{}, spans)
		t.draw(newRun(tree.Root.Children[0], ""), nil, true)
		return t.out.Flush()
	}
	spans = append(spans, span{human.EscapeLine(strings.Join(root.pieces[1:], "")), plain}, marker(root.last()))
	t.line(nil, nil, span{}, spans)
	t.children(root, nil)
	return t.out.Flush()
}

type terminal struct {
	out     *bufio.Writer
	options Options
}

// draw prints a run and all below it. guides has one piece for each level above.
func (t *terminal) draw(r run, guides []string, last bool) {
	fork, below := "├── ", "│   "
	if last {
		fork, below = "└── ", "    "
	}
	first := append(guides[:len(guides):len(guides)], fork)
	rest := append(guides[:len(guides):len(guides)], below)
	probability := r.nodes[0].Probability
	label := span{percent(probability) + " ", probabilityStyle(probability)}
	t.line(first, rest, label, []span{{human.EscapeLine(strings.Join(r.pieces, "")), plain}, marker(r.last())})
	t.children(r, rest)
}

func (t *terminal) children(r run, guides []string) {
	n := r.last()
	for i, child := range n.Children {
		t.draw(newRun(child, r.held), guides, i == len(n.Children)-1)
	}
}

// marker ends a run, and stays with its last word.
func marker(n *inference.TreeNode) span {
	text, look := " [B]", cyan
	switch {
	case len(n.Children) == 0:
		text, look = fmt.Sprintf(" [%s %s]", ending(n.FinishReason), pathPercent(n)), dim
	case n.Omitted > 0:
		text += fmt.Sprintf(" (%s cut)", human.Count(n.Omitted))
	}
	return span{strings.ReplaceAll(text, " ", noBreakSpace), look}
}

// line prints spans after the first guides and the label, and wraps them under the
// other guides.
func (t *terminal) line(first, rest []string, label span, spans []span) {
	lead, carried := t.guides(first), t.guides(rest)
	room := 0
	if t.options.Width > 0 {
		room = max(t.options.Width-uniseg.StringWidth(lead)-len(label.text), 2)
	}
	for i, line := range wrap(spans, room) {
		if i == 0 {
			t.print(span{lead, dim}, label)
		} else {
			t.print(span{carried + strings.Repeat(" ", len(label.text)), dim})
		}
		t.print(line...)
		_ = t.out.WriteByte('\n')
	}
}

// guides joins the levels. When they would crowd the text out, a count stands in for
// the outer ones, which go several at a time so that most lines still align.
func (t *terminal) guides(levels []string) string {
	fit := max((t.options.Width-minTextColumns)/4-1, 2)
	if t.options.Width <= 0 || len(levels) <= fit {
		return strings.Join(levels, "")
	}
	stride := fit / 2
	hidden := (len(levels) - fit + stride) / stride * stride
	return fmt.Sprintf("%-4s", fmt.Sprintf("+%d", hidden)) + strings.Join(levels[hidden:], "")
}

// print leaves any error for Flush to report.
func (t *terminal) print(spans ...span) {
	for _, s := range spans {
		text := strings.ReplaceAll(s.text, noBreakSpace, " ")
		if t.options.Colour && s.style != plain && text != "" {
			text = "\x1b[" + string(s.style) + "m" + text + "\x1b[0m"
		}
		_, _ = t.out.WriteString(text)
	}
}

func probabilityStyle(probability float64) style {
	switch {
	case probability >= 0.5:
		return green
	case probability >= 0.3:
		return yellow
	}
	return red
}
