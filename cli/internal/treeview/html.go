package treeview

import (
	"bufio"
	"cmp"
	_ "embed"
	"html/template"
	"io"
	"math"
	"strings"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/human"
)

//go:embed page.html
var pageSource string

// Page is what [HTML] says about where a tree came from.
type Page struct {
	Model   string
	Options inference.TreeOptions
	// Prompt is as in [Options].
	Prompt string
}

type htmlPage struct {
	Page
	Title, WholePrompt, Summary, Entropy string
	Omitted                              int
	Truncated                            bool
	Rows                                 []htmlRow
}

// htmlRow is a run, with all below it.
type htmlRow struct {
	Tokens                 []htmlToken
	Probability, PathShare string
	// Bar is the path's probability, in percent.
	Bar    float64
	Leaves string
	// Omitted is how many of the run's children were cut.
	Omitted int
	// A leaf has an Ending, and the Text of its whole path.
	Ending, Explanation, Text string
	Rows                      []htmlRow
}

type htmlToken struct {
	Text, Probability, Entropy string
	// Doubt is from 0 for a certain token to 9 for an unlikely one.
	Doubt int
}

// HTML writes a page that needs no other file.
func HTML(w io.Writer, tree *inference.Tree, page Page) error {
	layout, err := template.New("page").Parse(pageSource)
	if err != nil {
		return err
	}
	root, held := piece(tree.Root, "")
	p := &htmlPage{
		Page: page, Title: human.Escape(cmp.Or(page.Prompt, root)), WholePrompt: human.Escape(root),
		Summary: Summary(tree), Entropy: entropy(tree.Root), Omitted: tree.Root.Omitted, Truncated: tree.Truncated,
	}
	p.Model = human.EscapeLine(p.Model)
	for _, child := range tree.Root.Children {
		row, _ := newHTMLRow(newRun(child, held), "")
		p.Rows = append(p.Rows, row)
	}
	out := bufio.NewWriter(w)
	if err := layout.Execute(out, p); err != nil {
		return err
	}
	return out.Flush()
}

// newHTMLRow is given the text of the runs above r.
func newHTMLRow(r run, before string) (row htmlRow, leaves int) {
	last, text := r.last(), before+strings.Join(r.pieces, "")
	row = htmlRow{Probability: percent(r.nodes[0].Probability), PathShare: pathPercent(last), Bar: math.Round(1000*math.Exp(last.LogProb)) / 10}
	for i, n := range r.nodes {
		row.Tokens = append(row.Tokens, htmlToken{
			Text: human.EscapeLine(r.pieces[i]), Probability: percent(n.Probability), Entropy: entropy(n), Doubt: min(int(10*(1-n.Probability)), 9),
		})
	}
	if len(last.Children) == 0 {
		row.Ending, row.Explanation, row.Text = ending(last.FinishReason), explain(last.FinishReason), human.Escape(text)
		return row, 1
	}
	for _, child := range last.Children {
		below, count := newHTMLRow(newRun(child, r.held), text)
		row.Rows, leaves = append(row.Rows, below), leaves+count
	}
	row.Leaves, row.Omitted = counted(leaves, "leaf", "leaves"), last.Omitted
	return row, leaves
}
