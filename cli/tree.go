package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/minigpt-go/minigpt/cli/internal/treeview"
	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/atomicfile"
	"github.com/minigpt-go/minigpt/internal/base/human"
)

func init() { commands = append(commands, newTreeCommand) }

type treeOptions struct {
	computeFlags
	chat                    chatFlags
	search                  inference.TreeOptions
	sequencesFile, htmlFile string
	width                   int
	trace, json             bool
}

func newTreeCommand(s *streams) *cobra.Command {
	o := treeOptions{search: inference.DefaultTreeOptions()}
	cmd := &cobra.Command{
		Use:   "tree PROMPT",
		Short: "Show every likely continuation of a prompt",
		Long: `Show every likely continuation of a prompt, which is read from standard input
when it is "-". Each token above the threshold starts a branch; where there is
none, the likeliest goes on. Nothing is random.

A line starts with its first token's probability. It ends in [B] at a branch
point, or at a leaf in the reason and the probability of the whole path.`,
		Example: `  minigpt tree -n 12 "func main() {"
  minigpt tree -m openai-community/gpt2 -n 8 --threshold 0.1 "The capital of France is"
  minigpt tree -m HuggingFaceTB/SmolLM2-135M-Instruct --chat --html tree.html "Name a colour."`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New(`there is no prompt; give one, or "-" for standard input`)
			}
			return atMostOnePrompt(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error { return runTree(cmd.Context(), s, &o, args[0]) },
	}
	o.register(cmd)
	o.chat.register(cmd)
	flags := cmd.Flags()
	flags.IntVarP(&o.search.MaxTokens, "max-tokens", "n", o.search.MaxTokens, "most new tokens on a path")
	flags.Float64Var(&o.search.Threshold, "threshold", o.search.Threshold, "probability that a token must exceed to be followed")
	flags.Float64Var(&o.search.Temperature, "temperature", o.search.Temperature, "divides the logits; 0 follows only the likeliest token")
	flags.IntVar(&o.search.MaxNodes, "max-nodes", o.search.MaxNodes, "most tokens in the whole tree; the likeliest paths get them")
	flags.BoolVar(&o.trace, "trace", false, "first print each step, with entropies and probabilities")
	flags.StringVar(&o.sequencesFile, "sequences", "", "write each leaf's whole text to this `file`")
	flags.StringVar(&o.htmlFile, "html", "", "write a self-contained web page to this `file`")
	flags.IntVar(&o.width, "width", 0, "`columns` to wrap the tree to (default: the terminal's, and no wrapping elsewhere)")
	flags.BoolVar(&o.json, "json", false, "print the tree as one JSON object")
	return cmd
}

// check finds what would otherwise fail only after the search.
func (o *treeOptions) check() error {
	if err := cmp.Or(asUsageError(o.search.Validate()), o.chat.check()); err != nil {
		return err
	}
	switch {
	case o.width < 0:
		return usageErrorf("--width must be 0 (the terminal's) or more, not %d", o.width)
	case o.htmlFile != "" && filepath.Clean(o.htmlFile) == filepath.Clean(o.sequencesFile):
		return usageErrorf("--html and --sequences name the same file; give each its own")
	}
	return cmp.Or(checkTreeFile("--sequences", o.sequencesFile), checkTreeFile("--html", o.htmlFile))
}

func checkTreeFile(flag, path string) error {
	if path == "" {
		return nil
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return fmt.Errorf("%q is a folder; give %s the name of a file", path, flag)
	}
	if info, err := os.Stat(filepath.Dir(path)); err != nil || !info.IsDir() {
		return fmt.Errorf("there is no folder %q for %s to write in; make it first", filepath.Dir(path), flag)
	}
	return nil
}

func runTree(ctx context.Context, s *streams, o *treeOptions, argument string) error {
	if err := o.check(); err != nil {
		return err
	}
	prompt, err := s.readPrompt(ctx, argument)
	if err != nil {
		return err
	}
	m, err := o.load(ctx, s, o.model.open)
	if err != nil {
		return err
	}
	defer m.Close()
	if argument != "-" {
		s.hintOfUnreadInput(true)
	}
	encode, err := o.chat.encoder(m)
	if err != nil {
		return err
	}
	ids, err := encode(prompt)
	if err != nil {
		return err
	}
	sampler, err := inference.NewSampler(m.Model, m.tokenizer, m.device)
	if err != nil {
		return err
	}
	defer sampler.Close()

	if isTerminal(s.err) {
		s.notef("Exploring up to %s nodes…", human.Count(o.search.MaxNodes))
	}
	tree, err := sampler.Tree(ctx, ids, o.search)
	if err != nil {
		return err
	}
	page := treeview.Page{Model: m.name, Options: o.search}
	if o.chat.enabled() {
		page.Prompt = prompt
	}
	// The files come first, since a pipe that closes early ends the process.
	filesErr := cmp.Or(
		writeTreeFile(o.sequencesFile, func(w io.Writer) error { return treeview.Sequences(w, tree) }),
		writeTreeFile(o.htmlFile, func(w io.Writer) error { return treeview.HTML(w, tree, page) }),
	)
	if err := cmp.Or(filesErr, o.print(s, tree, page.Prompt)); err != nil {
		return err
	}
	usage := sampler.Usage()
	s.notef("%s in %.2f s", treeview.Summary(tree), (usage.PrefillTime + usage.DecodeTime).Seconds())
	if why := treeview.WhyOnePath(tree, o.search); why != "" {
		s.notef("%s; a lower --threshold shows the alternatives.", why)
	}
	if tree.Truncated {
		s.notef("Reached --max-nodes, so these are only the likeliest; raise it or --threshold.")
	}
	return nil
}

func (o *treeOptions) print(s *streams, tree *inference.Tree, prompt string) error {
	if o.json {
		// Standard output stays JSON alone.
		if o.trace {
			_ = treeview.Trace(s.err, tree)
		}
		return treeview.JSON(s.out, tree)
	}
	if o.trace {
		if err := cmp.Or(treeview.Trace(s.out, tree), s.printText("\n")); err != nil {
			return err
		}
	}
	view := treeview.Options{Width: o.width, Prompt: prompt}
	if isTerminal(s.out) {
		columns, _, _ := term.GetSize(int(s.out.(*os.File).Fd()))
		view.Width = cmp.Or(o.width, columns, 80)
		view.Colour = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	}
	return treeview.Terminal(s.out, tree, view)
}

// writeTreeFile replaces a plain file whole, and writes through a link, a pipe or a device.
func writeTreeFile(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	if info, err := os.Lstat(path); err != nil || info.Mode().IsRegular() {
		return atomicfile.Write(path, write)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
	if err != nil {
		return err
	}
	return cmp.Or(write(file), file.Close())
}
