package sampling

import (
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// MaxSequences bounds the results of one call: prompts times samples.
const MaxSequences = 1_000_000

// Option declares one option of generation. Flags, the REPL's settings, defaults and
// validation all come from [Options].
type Option struct {
	// Name is the flag's and the REPL's, and with underscores the one in JSON.
	Name, Shorthand, Help string
	// Field names the option in inference.Options and, given a Key, in model.SamplingDefaults.
	Field string
	// Key, if any, is the option's in generation_config.json.
	Key string
	// Default is the library's, and nil for zero. Suggested, if set, is the command line's.
	Default, Suggested any
	// Rule, if set, says in words that a number must be from Min to Max.
	Min, Max float64
	Rule     string
	// OnDevice says that a device may draw whatever the value, because backend.Choice
	// carries it or the draw does not use it. Any other option moves the draw to the host
	// unless it has its Default, which must therefore turn it off.
	OnDevice bool
}

// Options is in the order in which the REPL lists them.
var Options = []Option{{
	Name: "max-tokens", Shorthand: "n", Field: "MaxTokens", Default: 50, Suggested: 256, OnDevice: true,
	Help: "most new tokens for each sample",
	Max:  math.Inf(1), Rule: "the number of new tokens must be 0 or more",
}, {
	Name: "temperature", Field: "Temperature", Key: "temperature", Default: 1, Suggested: 0.8, OnDevice: true,
	Help: "higher is more random; 0 takes the likeliest token",
	Max:  math.MaxFloat32, Rule: "the temperature must be from 0 (greedy) to 3e38",
}, {
	Name: "top-k", Field: "TopK", Key: "top_k", Suggested: 40, OnDevice: true,
	Help: "keep the k likeliest tokens; 0 keeps all",
}, {
	Name: "top-p", Field: "TopP", Key: "top_p", Default: 1, Suggested: 0.95, OnDevice: true,
	Help: "keep the likeliest tokens that make up this share; 1 keeps all",
	Min:  math.Inf(-1), Max: math.Inf(1), Rule: "top-p must be a number (1 turns it off)",
}, {
	Name: "min-p", Field: "MinP", Key: "min_p", OnDevice: true,
	Help: "drop tokens below this fraction of the top probability",
	Max:  1, Rule: "min-p must be from 0 (off) to 1",
}, {
	Name: "repetition-penalty", Field: "RepetitionPenalty", Key: "repetition_penalty", Default: 1, OnDevice: true,
	Help: "above 1 discourages tokens already in the text",
	Min:  1e-6, Max: 1e6, Rule: "the repetition penalty must be from 1e-6 to 1e6 (1 turns it off)",
}, {
	Name: "presence-penalty", Field: "PresencePenalty",
	Help: "above 0 discourages tokens already among the new ones",
	Min:  -2, Max: 2, Rule: "the presence penalty must be from -2 to 2",
}, {
	Name: "frequency-penalty", Field: "FrequencyPenalty",
	Help: "the same, for each time that a token has come",
	Min:  -2, Max: 2, Rule: "the frequency penalty must be from -2 to 2",
}, {
	Name: "logit-bias", Field: "LogitBias",
	Help: "add to tokens' logits, as `ID=BIAS,...`, from -100 to 100",
}, {
	Name: "seed", Field: "Seeds", OnDevice: true,
	Help: "seed of the first sample; sample i uses seed + i (default: random)",
}, {
	Name: "samples", Field: "Samples", Default: 1, OnDevice: true,
	Help: "continuations of each prompt",
	Min:  1, Max: MaxSequences, Rule: fmt.Sprint("the number of samples must be from 1 to ", MaxSequences),
}, {
	Name: "stop", Field: "Stop", OnDevice: true,
	Help: "end a sample before this `text` (repeatable)",
}, {
	Name: "ignore-eos", Field: "IgnoreEOS", OnDevice: true,
	Help: "go on past the end-of-text token",
}, {
	Name: "overflow", Field: "Overflow", Default: "slide", Suggested: "shift", OnDevice: true,
	Help: "past the context length: shift, slide or stop",
}, {
	Name: "speculate", Field: "Speculate", OnDevice: true,
	Help: "guess tokens ahead, for the same text sooner: lookup, draft or off",
}, {
	Name: "no-cache", Field: "NoCache", OnDevice: true,
	Help: "evaluate the whole text for each token (slow; for checking)",
}}

// field goes by name because the structs are public, and in packages above this one.
// Each method below takes a pointer to one of them.
func (o Option) field(options any) reflect.Value {
	return reflect.ValueOf(options).Elem().FieldByName(o.Field)
}

// Pointer returns the address of the option's field.
func (o Option) Pointer(options any) any { return o.field(options).Addr().Interface() }

// Get returns the option's value, or nil where its field is a nil pointer.
func (o Option) Get(options any) any {
	if value := reflect.Indirect(o.field(options)); value.IsValid() {
		return value.Interface()
	}
	return nil
}

// Set converts value to the field's type and stores it. A nil value changes nothing.
func (o Option) Set(options, value any) {
	if field := o.field(options); value != nil {
		field.Set(reflect.ValueOf(value).Convert(field.Type()))
	}
}

// Check reports a number that breaks the Rule.
func (o Option) Check(options any) error {
	if o.Rule == "" {
		return nil
	}
	if number := o.field(options).Convert(reflect.TypeFor[float64]()).Float(); number >= o.Min && number <= o.Max {
		return nil
	}
	return fmt.Errorf("%s, not %v", o.Rule, o.Get(options))
}

// Biases is a logit bias as flags and settings spell it.
type Biases map[int32]float64

// Set adds pairs such as "13=-100,42=1.5".
func (b *Biases) Set(text string) error {
	all := Biases{}
	maps.Copy(all, *b)
	for _, pair := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		left, right, _ := strings.Cut(pair, "=")
		id, err1 := strconv.ParseInt(left, 10, 32)
		bias, err2 := strconv.ParseFloat(right, 64)
		if err1 != nil || err2 != nil {
			return fmt.Errorf("%.40q is not a token's id and a number, as in 13=-100", pair)
		}
		all[int32(id)] = bias
	}
	*b = all
	return nil
}

func (b *Biases) String() string {
	var pairs []string
	for _, id := range slices.Sorted(maps.Keys(*b)) {
		pairs = append(pairs, fmt.Sprint(id, "=", (*b)[id]))
	}
	return strings.Join(pairs, ",")
}

// Type names it for flags.
func (*Biases) Type() string { return "biases" }
