package cli

import (
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

// A command's file adds its constructor to this list.
var commands []func(*streams) *cobra.Command

func newRootCommand(s *streams) *cobra.Command {
	root := newGroup(&cobra.Command{
		Use:   "minigpt",
		Short: "Train a small transformer and generate from it",
		Example: `  minigpt train                          # learn Go from the Go installation's source
  minigpt generate "func main() {"       # continue a prompt with the newest run
  minigpt train --data book.txt --config small`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	})
	root.SetIn(s.in)
	root.SetOut(s.out)
	root.SetErr(s.err)

	for _, newCommand := range commands {
		root.AddCommand(newCommand(s))
	}
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Args = func(_ *cobra.Command, args []string) error {
		if topic, rest, _ := root.Find(args); topic.HasSubCommands() {
			return refuseUnknownCommand(topic, rest)
		}
		return nil
	}
	return root
}

// newGroup makes cmd a holder of other commands that refuses an unknown one,
// where cobra would print the help and succeed.
func newGroup(cmd *cobra.Command) *cobra.Command {
	cmd.SuggestionsMinimumDistance = 2
	// Flags after an unknown command were meant for that command.
	cmd.Flags().SetInterspersed(false)
	cmd.Args = refuseUnknownCommand
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	return cmd
}

func refuseUnknownCommand(group *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	near := group.SuggestionsFor(args[0])
	for _, child := range group.Commands() {
		if inner, _, _ := child.Find(args[:1]); inner != child {
			near = append(near, child.Name()+" "+inner.Name())
		}
	}
	if len(near) > 0 {
		return usageErrorf("there is no command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return usageErrorf("there is no command %q", args[0])
}

// releaseVersion is set by scripts/release.sh.
var releaseVersion string

func version() string {
	if releaseVersion != "" {
		return releaseVersion
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
