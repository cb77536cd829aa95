package main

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
	return root
}

// newGroup makes cmd a holder of other commands that refuses an unknown one,
// where cobra would print the help and succeed.
func newGroup(cmd *cobra.Command) *cobra.Command {
	cmd.SuggestionsMinimumDistance = 2
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return usageErrorf("there is no command %q; did you mean %s?", args[0], strings.Join(near, " or "))
		}
		return usageErrorf("there is no command %q", args[0])
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	return cmd
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
