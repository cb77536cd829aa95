package cli

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/configs"
	"github.com/minigpt-go/minigpt/training"
)

var grow = flag.Bool("grow", false, "add new entries to api/cli.txt")

// TestCompatibility holds the program to the list that docs/compatibility.md describes.
func TestCompatibility(t *testing.T) {
	const path = "../api/cli.txt"
	found := surface{t, map[string]bool{}}
	root := newRootCommand(&streams{})
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	root.InitDefaultVersionFlag()
	found.addCommand(root)
	found.addConfigs()
	found.addOutputs()
	found.addBenchTags()
	found.addPublicTags()

	listed := found.lines(os.ReadFile(path))
	for _, entry := range listed {
		if !found.entries[entry] {
			t.Errorf("api/cli.txt promises what is gone: %s", entry)
		}
		delete(found.entries, entry)
	}
	if added := slices.Sorted(maps.Keys(found.entries)); *grow {
		all := slices.Sorted(slices.Values(append(listed, added...)))
		found.check(os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644))
	} else if len(added) > 0 {
		t.Errorf("add these to api/cli.txt with 'go test ./cli -run Compatibility -grow':\n%s", strings.Join(added, "\n"))
	}
}

// surface gathers what a user's script or config file can depend on.
type surface struct {
	*testing.T
	entries map[string]bool
}

func (s surface) add(format string, args ...any) { s.entries[fmt.Sprintf(format, args...)] = true }

func (s surface) check(err error) {
	s.Helper()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		s.Fatalf("%v: %s", err, exit.Stderr)
	} else if err != nil {
		s.Fatal(err)
	}
}

func (s surface) lines(text []byte, err error) []string {
	s.Helper()
	s.check(err)
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
}

func visited[T any](visit func(func(T))) (all []T) {
	visit(func(item T) { all = append(all, item) })
	return all
}

func (s surface) addCommand(cmd *cobra.Command) {
	s.add("command %s", cmd.CommandPath())
	for _, alias := range cmd.Aliases {
		s.add("command %s %s", cmd.Parent().CommandPath(), alias)
	}
	for _, f := range append(visited(cmd.Flags().VisitAll), visited(cmd.InheritedFlags().VisitAll)...) {
		s.add("flag %s --%s %s", cmd.CommandPath(), f.Name, f.Value.Type())
		if f.Shorthand != "" {
			s.add("flag %s -%s --%s", cmd.CommandPath(), f.Shorthand, f.Name)
		}
	}
	for _, child := range cmd.Commands() {
		if !strings.HasPrefix(child.Name(), "test-") { // only the test binary has those
			s.addCommand(child)
		}
	}
}

func (s surface) addConfigs() {
	files, err := fs.Glob(configs.Presets, "*.yaml")
	s.check(err)
	for _, file := range files {
		s.add("preset %s", strings.TrimSuffix(file, ".yaml"))
	}
	config, err := training.LoadConfig("base")
	s.check(err)
	encoded, err := json.Marshal(config)
	var values map[string]any
	s.check(errors.Join(err, json.Unmarshal(encoded, &values)))
	for key, value := range values {
		_, err := training.LoadConfig("base", fmt.Sprint(key, "=", value))
		s.check(err)
		s.add("config %s %s", key, jsonKind(value))
	}
}

// addOutputs runs all that prints or saves JSON, with the options that bring out the optional fields.
func (s surface) addOutputs() {
	dir := s.TempDir()
	write := func(name, text string) { s.check(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644)) }
	read := func(name string) []string { return s.lines(os.ReadFile(filepath.Join(dir, name))) }
	minigpt := func(args, input string) []string {
		cmd := exec.Command("minigpt", strings.Fields(args+" --json")...)
		cmd.Dir, cmd.Stdin = dir, strings.NewReader(input)
		return s.lines(cmd.Output())
	}

	write("text", strings.Repeat("the cat sat on the mat, and a dog ran.\n", 200))
	const small = " --set width=24 --set layers=1 --set context_length=32 --set vocabulary_size=260 --steps 2"
	for _, run := range [][2]string{{"train", "--out run" + small}, {"train --init", "run --out tuned --steps 2"}} {
		lines := minigpt(run[0]+" "+run[1]+" --data text", "")
		s.addJSON(run[0]+" progress", lines[:len(lines)-1]...)
		s.addJSON(run[0]+" result", lines[len(lines)-1])
	}
	s.addJSON("train metrics.jsonl", read("run/metrics.jsonl")...)
	s.addJSON("train --init metrics.jsonl", read("tuned/metrics.jsonl")...)
	for command, args := range map[string]string{
		"eval":             "-m run --data text",
		"generate":         "-m run -n 2 --seed 1 --ignore-eos the",
		"heal":             "-m run th",
		"info":             "-m run",
		"tree":             "-m run --threshold 0.001 --max-nodes 4 the",
		"tokenizer encode": "-m run",
		"tokenizer decode": "-m run",
		"bench generate":   "-m run --device cpu --prompt-tokens 4 -n 2",
		"bench sample":     "--device cpu --vocab 300",
		"bench tokenize":   "-m run text",
		"bench train":      "--device cpu" + small,
	} {
		s.addJSON(command, minigpt(command+" "+args, "72 105")...)
	}
	s.addJSON("generate", minigpt("generate -m run -n 0 --prompts -", `{"id": 7, "prompt": "the"}`)...)

	s.addJSON("eval", minigpt("eval -m run -m tuned --data text", "")...)

	write("run/chat_template.jinja", "{{ messages[-1].content }}")
	entries := []string{"reply", "/probs", "/tree", "/heal th", "/stats", "/set", "/system", "/show", "/help"}
	lines := minigpt("repl -m run -n 2 --seed 1 --ignore-eos --stop never --system hi", strings.Join(entries, "\n")+"\n/save saved")
	if len(lines) != len(entries) {
		s.Fatalf("the REPL answered %q with %q", entries, lines)
	}
	for i, entry := range entries {
		s.addJSON("repl "+strings.Fields(entry)[0], lines[i])
	}
	s.addJSON("repl transcript", strings.Join(read("saved"), ""))
	var help struct{ Commands []string }
	s.check(json.Unmarshal([]byte(lines[len(lines)-1]), &help))
	for _, command := range help.Commands {
		s.add("command minigpt repl /%s", command)
	}
}

var jsonTag = regexp.MustCompile(`json:"(\w+)`)

// addBenchTags reads from the source what no quick run prints: the fields that need a GPU,
// and those of the whole suite, which takes a minute.
func (s surface) addBenchTags() {
	s.check(filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if strings.Contains(path, "bench") && strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			for _, line := range s.lines(os.ReadFile(path)) {
				if match := jsonTag.FindStringSubmatch(line); match != nil {
					s.add("tag bench %s", match[1])
				}
			}
		}
		return err
	}))
}

// addPublicTags lists the JSON names of the exported Go types, which apidiff does not compare.
func (s surface) addPublicTags() {
	declaration := regexp.MustCompile(`(?ms)^type ([A-Z]\w*) struct \{$.*?^\}`)
	for _, name := range []string{"inference", "kernels", "model", "tokenizer", "training"} {
		files, err := filepath.Glob("../" + name + "/*.go")
		s.check(err)
		for _, file := range files {
			for _, found := range declaration.FindAllStringSubmatch(strings.Join(s.lines(os.ReadFile(file)), "\n"), -1) {
				for _, tag := range jsonTag.FindAllStringSubmatch(found[0], -1) {
					s.add("tag %s.%s %s", name, found[1], tag[1])
				}
			}
		}
	}
}

func (s surface) addJSON(output string, objects ...string) {
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, field := range value {
				// A tree's nodes are alike at every depth.
				walk(strings.TrimSuffix(path, ".children[]")+"."+key, field)
			}
		case []any:
			for _, item := range value {
				walk(path+"[]", item)
			}
		}
		if kind := jsonKind(value); kind != "" {
			s.add("json %s %s %s", output, path, kind)
		}
	}
	for _, object := range objects {
		var value any
		s.check(json.Unmarshal([]byte(object), &value))
		walk("", value)
	}
}

// jsonKind is empty for null, an object and an array, which are known by what they hold.
func jsonKind(value any) string {
	return map[string]string{"float64": "number", "string": "string", "bool": "bool"}[fmt.Sprintf("%T", value)]
}
