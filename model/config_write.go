package model

import (
	"encoding/json"
	"maps"
	"strconv"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

// encodeConfig makes the config.json of weights of type typ. It starts from the
// keys that the model was opened with, if it was.
func encodeConfig(c Config, opened keys, typ dtype.Type) keys {
	object := maps.Clone(textKeys(opened))
	if object == nil {
		object = c.family().encode(c)
		object["model_type"] = c.family().modelType
		object["vocab_size"] = c.VocabularySize
		object["bos_token_id"], object["eos_token_id"] = tokenIDsValue(c.BOS), tokenIDsValue(c.EOS)
	}

	// These describe the stored tensors, which may differ from the opened ones.
	object["architectures"] = []string{c.family().class}
	object["dtype"], object["torch_dtype"] = typeNames[typ], typeNames[typ]
	object["tie_word_embeddings"] = c.TiedEmbeddings
	if c.family().registered != nil {
		object[fingerprintKey] = define(c).Fingerprint
	}
	delete(object, biasFreeKey)
	if c.family().storesBiases && !c.Bias {
		object[biasFreeKey] = true
	}
	return object
}

// decimal writes even a whole number so that Python reads a float, which
// transformers insists on for some keys.
func decimal(value float64) json.Number {
	text := strconv.FormatFloat(value, 'g', -1, 64)
	if !strings.ContainsAny(text, ".e") {
		text += ".0"
	}
	return json.Number(text)
}
