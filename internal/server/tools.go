package server

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/text/grammar"
)

// offer is what a request says about tools.
type offer struct {
	// described go in the prompt, as the client wrote them, and callable are those of them that tool_choice leaves.
	described    []string
	callable     []tool
	callRequired bool
	// oneCall and manyCalls are both false if the client did not say.
	oneCall, manyCalls bool
}

type tool struct {
	function *fields
	name     string
	// strict and lax are both false if the client did not say.
	strict, lax bool
}

// toolName is OpenAI's rule, widened to the names that MCP allows.
var toolName = regexp.MustCompile(`^[\w.:/-]{1,128}$`)

func readOffer(f *fields) (o offer) {
	f.refuse([]unsupported{{"functions", []string{`[]`}}})
	for i, item := range f.list("tools", "a list of tools", maxTools) {
		function := readFunction(f.object(fmt.Sprintf("tools[%d]", i), item))
		t := tool{function: function, name: function.text("name"), strict: function.flag("strict")}
		t.lax = function.has("strict") && !t.strict
		function.text("description")
		function.object("parameters", function.values["parameters"])
		if !toolName.MatchString(t.name) {
			function.fail("name", "must have from 1 to 128 letters, digits and any of _-.:/")
		} else if o.find(t.name) >= 0 {
			function.fail("name", "is that of an earlier tool; rename one")
		}
		o.described, o.callable = append(o.described, string(item)), append(o.callable, t)
	}
	o.oneCall = f.get("parallel_tool_calls", "true or false", &o.manyCalls) && !o.manyCalls
	o.readChoice(f)
	return o
}

func (o *offer) find(name string) int {
	return slices.IndexFunc(o.callable, func(t tool) bool { return t.name == name })
}

func (o *offer) readChoice(f *fields) {
	const name = "tool_choice"
	if f.has(name) && f.values[name][0] == '{' {
		function := readFunction(f.object(name, f.values[name]))
		if at := o.find(function.text("name")); at < 0 {
			function.fail("name", "is that of none of the tools; add it to them")
		} else {
			o.callable, o.callRequired, o.oneCall = o.callable[at:at+1], true, true
		}
		return
	}
	const kind = `"none", "auto", "required" or an object that names a function`
	choice := "auto"
	switch f.get(name, kind, &choice); choice {
	case "auto":
	case "none":
		*o = offer{}
	case "required":
		if o.callRequired = true; len(o.callable) == 0 {
			f.fail(name, "requires a call, but there are no tools; add some")
		}
	default:
		f.fail(name, "must be %s", kind)
	}
}

// readFunction returns the function, which has a name, of a tool, a call or a choice.
func readFunction(f *fields) *fields {
	if kind := f.text("type"); kind != "function" && f.has("type") {
		f.record(badField("unsupported_parameter", f.path+"type", `%stype %.40q is not supported; use "function"`, f.path, kind))
	}
	f.require("function")
	function := f.object("function", f.values["function"])
	function.require("name")
	return function
}

// readParameters returns the grammar of a tool's arguments. Where the schema is refused and nothing
// was promised of them, that is any object.
func (c *compilation) readParameters(t tool, callRequired bool) *grammar.Grammar {
	g, err := c.compile(argumentsSchema(t.function))
	switch {
	case err == nil:
		return g
	case t.strict || callRequired && !t.lax:
		t.function.fail("parameters", `cannot be enforced (with "strict": false they need not be): %v`, err)
	}
	return grammar.AnyObject()
}

// argumentsSchema adds what the parameters of a function leave unsaid: they are an object,
// and it takes no arguments but those that it lists.
func argumentsSchema(function *fields) string {
	schema := function.object("parameters", function.values["parameters"])
	if len(schema.values) == 0 {
		return `{"type":"object","additionalProperties":false}`
	}
	var added []string
	if kind := schema.values["type"]; kind == nil {
		added = append(added, `"type":"object"`)
	} else if string(kind) != `"object"` {
		schema.fail("type", `must be "object"`)
	}
	var listed map[string]json.RawMessage
	_ = json.Unmarshal(schema.values["properties"], &listed) // the compiler finds faults, and closes a list that is not empty
	if listed != nil && len(listed) == 0 &&
		!slices.ContainsFunc([]string{"additionalProperties", "$ref", "allOf", "anyOf", "oneOf", "enum", "const"}, func(key string) bool { return schema.values[key] != nil }) &&
		!bytes.Contains(schema.values["required"], []byte(`"`)) {
		added = append(added, `"additionalProperties":false`)
	}
	text := string(function.values["parameters"])
	return "{" + strings.Join(append(added, text[1:len(text)-1]), ",") + "}"
}
