package model

import (
	"slices"

	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/model/nn"
)

// Architecture is a family of transformers.
type Architecture string

// families lists what opens. The first of an Architecture is the one that [New] makes.
func families() []family {
	registry.RLock()
	defer registry.RUnlock()
	return append(ownFamilies(), registry.families...)
}

func ownFamilies() []family {
	return []family{gpt2Family, llamaFamily, qwen2Family, qwen3Family, mistralFamily, gemma3Family, neoXFamily}
}

// A family is one model_type of config.json.
type family struct {
	modelType    string
	architecture Architecture
	class        string // of transformers
	// wrapper is the model_type of checkpoints that hold this one under text_config, beside a vision tower.
	wrapper string
	// defaults is a JSON object of what transformers takes for keys that are left out, as opposed to null.
	defaults string

	// decode reads the family's keys of config.json, with the defaults of transformers, and encode writes them.
	decode func(*keyReader) Config
	encode func(Config) keys
	// complete fills in the family's defaults, and validate checks what only it requires.
	complete func(*Config)
	validate func(Config) error
	// define declares the parameters, under the names that transformers gives them.
	define func(*nn.Params, Config) nn.Forward
	// registered takes its place in a family from [Register].
	registered *registration

	// gguf is its form in llama.cpp's files.
	gguf ggufForm

	// slides says that its layers can have a sliding window.
	slides bool
	// gainOffset is what its files store each gain less.
	gainOffset float32
	// transposed says that its files hold linear weights as [inputs, outputs].
	transposed bool
	// annotate, if set, tells a parameter what its layer does not know.
	annotate func(Config, *graph.Param)
	// storesBiases says that its files have no switch for biases, and hold zeros instead.
	storesBiases bool
	// unquantised are the matrices that would lose too much by it.
	unquantised []graph.Role
}

// family is the zero value if there is no such architecture.
func (c Config) family() (found family) {
	for _, f := range slices.Backward(families()) {
		if f.architecture == c.Architecture {
			if found = f; f.modelType == c.modelType {
				break
			}
		}
	}
	return found
}

// variantOf returns a family's own settings.
func variantOf[T any](c Config) T {
	variant, _ := c.variant.(T)
	return variant
}
