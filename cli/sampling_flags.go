package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/textfile"
	"github.com/minigpt-go/minigpt/internal/compute/sampling"
)

// samplingFlags are the flags that become inference.Options.
type samplingFlags struct {
	values  inference.Options
	changed func(name string) bool
	schema  string
}

func (f *samplingFlags) register(cmd *cobra.Command) {
	f.values = inference.ModelOptions(nil)
	flags := cmd.Flags()
	f.changed = flags.Changed
	flags.StringVar(&f.schema, "json-schema", "", "hold the output to the JSON Schema in this `file`, or given here as {...}")
	for _, o := range sampling.Options {
		switch value := o.Pointer(&f.values).(type) {
		case *int:
			flags.IntVarP(value, o.Name, o.Shorthand, *value, o.Help)
		case *float64:
			flags.Float64VarP(value, o.Name, o.Shorthand, *value, o.Help)
		case *bool:
			flags.BoolVarP(value, o.Name, o.Shorthand, *value, o.Help)
		case *[]string:
			flags.StringArrayVarP(value, o.Name, o.Shorthand, *value, o.Help)
		case *map[int32]float64:
			flags.VarP((*sampling.Biases)(value), o.Name, o.Shorthand, o.Help)
		case *inference.Overflow:
			flags.StringVarP((*string)(value), o.Name, o.Shorthand, string(*value), o.Help)
		case *inference.Speculation:
			flags.StringVarP((*string)(value), o.Name, o.Shorthand, string(*value), o.Help)
		case *[]uint64: // one seed serves all prompts
			*value = make([]uint64, 1)
			flags.Uint64VarP(&(*value)[0], o.Name, o.Shorthand, 0, o.Help)
		default:
			panic(fmt.Sprintf("--%s is a %T, which the flags and the REPL's settings cannot parse", o.Name, value))
		}
	}
}

// check finds a bad flag before anything is loaded.
func (f *samplingFlags) check() (err error) {
	if f.changed("json-schema") {
		if f.changed("heal") {
			return usageErrorf("--heal writes text that a schema does not check; drop it or --json-schema")
		}
		if f.values.Schema, err = readSchema(f.schema); err != nil {
			return usageErrorf("--json-schema: %w", err)
		}
	}
	return asUsageError(f.values.Validate())
}

func readSchema(source string) (*inference.Schema, error) {
	if strings.HasPrefix(strings.TrimSpace(source), "{") {
		return inference.NewSchema([]byte(source))
	}
	file, err := os.Open(source)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	const beyondAnySchema = 64 << 20
	text, err := io.ReadAll(io.LimitReader(textfile.NewReader(file, textfile.Unchecked), beyondAnySchema))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return inference.NewSchema(text)
}

// options takes each sampling option from its flag, or else from the model.
func (f *samplingFlags) options(m *loadedModel) (inference.Options, error) {
	o := inference.ModelOptions(m.Model)
	o.Schema = f.values.Schema
	for _, option := range sampling.Options {
		if f.changed(option.Name) {
			option.Set(&o, option.Get(&f.values))
		}
	}
	if err := o.Validate(); err != nil {
		return o, fmt.Errorf("%s has a %w; override it with its flag", filepath.Join(m.dir, "generation_config.json"), err)
	}
	return o, nil
}

func asUsageError(err error) error {
	if errors.Is(err, inference.ErrBadOption) {
		return usageError{err}
	}
	return err
}
