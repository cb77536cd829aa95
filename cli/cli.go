// Package cli is minigpt's whole command line, for a program that has registered an architecture of its own.
//
// Each file here is one command: it parses flags, calls a library and prints.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/internal/base/human"
)

const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// Main runs a command line, such as os.Args[1:], on the standard streams and returns its exit code.
// It takes over Ctrl-C and hang-ups for the rest of the process.
func Main(args []string) int {
	return run(untilAskedToStop(), &streams{in: os.Stdin, out: os.Stdout, err: os.Stderr}, args)
}

// run executes one command line and returns its exit code.
func run(ctx context.Context, s *streams, args []string) int {
	defer startProfile(s)()

	root := newRootCommand(s)
	root.SetArgs(append([]string{}, args...)) // given nil, cobra would take the process's
	// Whatever fails before a command's own code starts is a fault of usage.
	started := false
	for _, command := range root.Commands() {
		command.PersistentPreRun = func(*cobra.Command, []string) { started = true }
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !started {
		err = usageError{err}
	}
	if _, printed := errors.AsType[printedError](err); !printed {
		printFailure(s, err, cmd.CommandPath())
	}
	return exitCode(err)
}

func exitCode(err error) int {
	switch _, isUsage := errors.AsType[usageError](err); {
	case err == nil:
		return 0
	case errors.Is(err, context.Canceled):
		return exitInterrupted
	case isUsage:
		return exitUsage
	}
	return exitFailure
}

func printFailure(s *streams, err error, command string) {
	switch exitCode(err) {
	case exitUsage:
		s.notef("minigpt: %s (see '%s --help')", human.Escape(err.Error()), command)
	case exitFailure:
		s.notef("minigpt: %s", human.Escape(err.Error()))
	}
}

// printedError has been shown to the user already.
type printedError struct{ error }

func (e printedError) Unwrap() error { return e.error }

// usageError is a fault in the command line itself, which exits with code 2.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usageErrorf(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// startProfile writes a pprof profile to the file that MINIGPT_CPUPROFILE names.
func startProfile(s *streams) (stop func()) {
	path := os.Getenv("MINIGPT_CPUPROFILE")
	if path == "" {
		return func() {}
	}
	file, err := os.Create(path)
	if err == nil {
		err = pprof.StartCPUProfile(file)
	}
	if err != nil {
		s.warnf("no profile will be written: %v", err)
		return func() {}
	}
	return func() {
		pprof.StopCPUProfile()
		_ = file.Close()
	}
}
