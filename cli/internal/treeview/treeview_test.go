package treeview

import (
	"encoding/json"
	"errors"
	"html"
	"io"
	"math"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/inference"
)

func node(text string, probability float64, children ...*inference.TreeNode) *inference.TreeNode {
	return &inference.TreeNode{Text: text, Probability: probability, Entropy: 0.5, Children: children}
}

// newTree fills in what follows from the nodes.
func newTree(root *inference.TreeNode) *inference.Tree {
	tree := &inference.Tree{Root: root}
	var visit func(*inference.TreeNode)
	visit = func(n *inference.TreeNode) {
		if len(n.Children) == 0 && n.FinishReason == "" {
			n.FinishReason = inference.FinishLength
		}
		for _, child := range n.Children {
			child.LogProb = n.LogProb + math.Log(child.Probability)
			tree.Nodes++
			visit(child)
		}
	}
	visit(root)
	return tree
}

func sample() *inference.Tree {
	eos := node("<eos>", 0.5)
	eos.FinishReason, eos.Entropy = inference.FinishEOS, math.NaN()
	return newTree(node("I", 1,
		node(" like", 0.6, node(" green", 0.5, node(" tea", 0.5, node(" with some milk", 1)), node(" eggs\n", 0.25))),
		node(" am", 0.3, eos)))
}

func render(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var out strings.Builder
	if err := write(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func draw(t *testing.T, tree *inference.Tree, options Options) string {
	return render(t, func(w io.Writer) error { return Terminal(w, tree, options) })
}

func views(tree *inference.Tree, label string) map[string]func(io.Writer) error {
	return map[string]func(io.Writer) error{
		"terminal":  func(w io.Writer) error { return Terminal(w, tree, Options{Prompt: label}) },
		"trace":     func(w io.Writer) error { return Trace(w, tree) },
		"sequences": func(w io.Writer) error { return Sequences(w, tree) },
		"json":      func(w io.Writer) error { return JSON(w, tree) },
		"html":      func(w io.Writer) error { return HTML(w, tree, Page{Model: label, Prompt: label}) },
	}
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if want = strings.TrimPrefix(want, "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestTerminalDrawsAndWraps(t *testing.T) {
	expect(t, draw(t, sample(), Options{}), `
I [B]
├── 60%  like green [B]
│   ├── 50%  tea with some milk [length 15%]
│   └── 25%  eggs\n [length 7.5%]
└── 30%  am<eos> [end 15%]
`)
	wrapped := draw(t, sample(), Options{Width: 40})
	expect(t, wrapped, `
I [B]
├── 60%  like green [B]
│   ├── 50%  tea with some
│   │       milk [length 15%]
│   └── 25%  eggs\n [length 7.5%]
└── 30%  am<eos> [end 15%]
`)
	coloured := draw(t, sample(), Options{Width: 40, Colour: true})
	if coloured == wrapped {
		t.Error("there is no colour")
	}
	expect(t, regexp.MustCompile("\x1b\\[\\d+m").ReplaceAllString(coloured, ""), wrapped)
}

func TestTerminalJoinsThePromptUnlessItHasAStandIn(t *testing.T) {
	fork := node("c", 1, node("d", 0.5))
	fork.Omitted = 2
	tree := newTree(node("a", 1, node("b", 0.8, fork)))
	expect(t, draw(t, tree, Options{}), "abc [B] (2 cut)\n└── 50% d [length 40%]\n")
	expect(t, draw(t, tree, Options{Prompt: "Hi"}), "Hi\n└── 80% bc [B] (2 cut)\n    └── 50% d [length 40%]\n")
}

func TestTerminalFitsAnyDepthByDisplayWidth(t *testing.T) {
	const depth, word = 60, "日本語e\u0301👩\u200d🔬"
	n := node("end", 0.5)
	for range depth {
		n = node(strings.Repeat(word, 9), 0.5, n, node("x", 0.3))
	}
	tree := newTree(n)
	for width := 30; width <= 100; width += 7 {
		out := draw(t, tree, Options{Width: width})
		for line := range strings.Lines(out) {
			narrow := strings.NewReplacer("日", "..", "本", "..", "語", "..", "e\u0301", ".", "👩\u200d🔬", "..", "\n", "").Replace(line)
			if utf8.RuneCountInString(narrow) > width {
				t.Fatalf("%q is wider than %d", line, width)
			}
		}
		for _, character := range []string{"語", "e\u0301", "👩\u200d🔬"} {
			if got := strings.Count(out, character); got != 9*depth {
				t.Errorf("at width %d, %d of %q are whole", width, got, character)
			}
		}
	}
}

func TestABranchInsideACharacterLeavesItWhole(t *testing.T) {
	tree := newTree(node("a", 1, node(" \xf0\x9f", 1, node("\xa6", 0.5, node("\x99", 1)), node("\x98\x80", 0.3), node("\x98", 0.2))))
	expect(t, draw(t, tree, Options{}), `
a  [B]
├── 50% 🦙 [length 50%]
├── 30% 😀 [length 30%]
└── 20% \xf0\x9f\x98 [length 20%]
`)
	for name, write := range views(tree, "") {
		if out := render(t, write); !utf8.ValidString(out) || name != "trace" && !strings.Contains(out, "🦙") {
			t.Errorf("%s splits a character:\n%s", name, out)
		}
	}
}

func TestTraceTellsEachStep(t *testing.T) {
	tree := sample()
	tree.Root.Children[0].Children = nil
	expect(t, render(t, views(newTree(tree.Root), "")["trace"]), `
Prompt: "I"

Step 1
  Text so far: ""
    Entropy: 0.500 nats
    Branching token: " like", probability 0.6, reached the token limit
    Branching token: " am", probability 0.3
  Open branches: 1

Step 2
  Text so far: " am"
    Entropy: 0.500 nats
    Linear token: "<eos>", probability 0.5, reached the end of text
  Open branches: 0
`)
}

func TestPageHasEachLeafsTextAndNeedsNoOtherFile(t *testing.T) {
	page := render(t, views(sample(), "")["html"])
	for _, leaf := range sample().Leaves() {
		if !strings.Contains(page, "<p>"+html.EscapeString(leaf.Text)+"</p>") {
			t.Errorf("%q is missing", leaf.Text)
		}
	}
	if outside := regexp.MustCompile(`src=|href=|url\(|@import|ZgotmplZ`).FindString(page); outside != "" {
		t.Errorf("the page has %s", outside)
	}
}

func TestModelTextStaysText(t *testing.T) {
	const text = "</script></title>\"><img onerror=x>\x1b[2J\r\x00"
	tree := newTree(node(text, 1, node(text, 0.5), node(text, 0.3, node(text, 1))))
	for name, write := range views(tree, text) {
		out := render(t, write)
		switch name {
		case "html":
			if strings.Contains(out, "<img") || strings.Count(out, "</script>") != 1 {
				t.Errorf("the text became markup:\n%s", out)
			}
			out = html.UnescapeString(out)
		case "json":
			var decoded jsonTree
			if err := json.Unmarshal([]byte(out), &decoded); err != nil || decoded.Leaves[0].Text != text {
				t.Errorf("got %v from %s", err, out)
			}
			continue
		}
		if strings.ContainsAny(out, "\x1b\r\x00") || !strings.Contains(out, `</script></title>"><img onerror=x>\x1b[2J\r\x00`) {
			t.Errorf("%s: %q", name, out)
		}
	}
}

func TestViewsReportAFailedWrite(t *testing.T) {
	reader, writer := io.Pipe()
	_ = reader.Close()
	for name, write := range views(sample(), "") {
		if err := write(writer); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestPercentHidesNeitherDoubtNorChance(t *testing.T) {
	for probability, want := range map[float64]string{1: "100%", 0.999: ">99%", 0.0996: "10%", 0.0123: "1.2%", 2e-6: "0.0002%", 1e-9: "<0.0001%"} {
		expect(t, percent(probability), want)
	}
}
