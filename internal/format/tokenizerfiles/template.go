package tokenizerfiles

import (
	"encoding/json"
	"errors"
	"fmt"
)

// ErrNoTemplate says that a model was not made for chat.
var ErrNoTemplate = errors.New("the model has no chat template")

// ChatTemplate finds the template among the texts of the files. It prefers the template's
// own file to the configuration, which has one template or a list of named ones.
func ChatTemplate(files map[string]string) (string, error) {
	return namedTemplate(files, "default", Template)
}

// ToolTemplate is the template that some models have for conversations with tools, or else empty.
func ToolTemplate(files map[string]string) string {
	source, _ := namedTemplate(files, "tool_use", ToolTemplateFile) // ChatTemplate reports faults
	return source
}

// ToolTemplateFile is where transformers saves that.
const ToolTemplateFile = "additional_chat_templates/tool_use.jinja"

func namedTemplate(files map[string]string, name, file string) (string, error) {
	var config struct {
		Template json.RawMessage `json:"chat_template"`
	}
	for _, name := range []string{SpecialTokens, Config} { // the later one wins
		if text, ok := files[name]; ok {
			if err := json.Unmarshal([]byte(text), &config); err != nil {
				return "", fmt.Errorf("%s is not valid (%w); fetch the model again", name, err)
			}
		}
	}
	if files[file] != "" {
		return files[file], nil
	}
	source := files[Template] // which hides all that the configuration has
	if source == "" && config.Template != nil && json.Unmarshal(config.Template, &source) != nil {
		var list []struct{ Name, Template string }
		if json.Unmarshal(config.Template, &list) != nil {
			return "", fmt.Errorf("chat_template in %s is neither text nor a list of named templates; fetch the model again", Config)
		}
		for _, named := range list {
			if named.Name == name {
				return named.Template, nil
			}
		}
		return "", fmt.Errorf("%w named %q", ErrNoTemplate, name)
	}
	if source == "" || file != Template {
		return "", ErrNoTemplate
	}
	return source, nil
}
