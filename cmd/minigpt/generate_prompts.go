package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/minigpt-go/minigpt/internal/base/textfile"
)

func (o *generateOptions) prompts(ctx context.Context, s *streams, args []string) ([]string, error) {
	fromFile := o.sampling.changed("prompts")
	switch {
	case fromFile && len(args) > 0:
		return nil, usageErrorf("give a prompt or --prompts, not both")
	case fromFile:
		return readPromptsFile(ctx, s, o.promptsFile)
	case len(args) == 0 && o.chat.enabled():
		return nil, usageErrorf("chat needs a message; give it as an argument, as - for standard input, or with --prompts")
	case len(args) == 0:
		return []string{""}, nil
	}
	prompt, err := s.readPrompt(ctx, args[0])
	return []string{prompt}, err
}

func readPromptsFile(ctx context.Context, s *streams, path string) ([]string, error) {
	if path == "-" {
		text, err := s.readInput(ctx)
		if err != nil {
			return nil, err
		}
		return splitPrompts("standard input", text)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w; give --prompts a text file with one prompt a line", err)
	}
	return splitPrompts(path, string(data))
}

// splitPrompts returns the lines that are not blank, whatever the line ends.
func splitPrompts(name, text string) ([]string, error) {
	decoded, err := textfile.Decode([]byte(text), textfile.Unchecked)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	var prompts []string
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(decoded)), "\n") {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return nil, fmt.Errorf("line %d of %s is not UTF-8 text; save it as UTF-8", i+1, name)
		}
		if strings.TrimSpace(line) != "" {
			prompts = append(prompts, line)
		}
	}
	if len(prompts) == 0 {
		return nil, fmt.Errorf("%s has no prompts; write one a line", name)
	}
	return prompts, nil
}
