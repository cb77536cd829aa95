package cli

import (
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/format/hub/hubtest"
)

func TestTemplateErrorsNameTheModelAsItWasGiven(t *testing.T) {
	files := tinyModelFiles(t)
	server := hubtest.New(t)
	expect := func(cause string, commands ...string) {
		t.Helper()
		server.Publish("main", files)
		for _, command := range commands {
			var notes strings.Builder
			s := &streams{in: strings.NewReader(""), out: &notes, err: &notes}
			code := run(t.Context(), s, append(strings.Fields(command), "-m", hubtest.ID))
			if want := hubtest.ID + ": " + cause; code != exitFailure || !strings.Contains(notes.String(), want) {
				t.Errorf("%s: exit %d, want the error %q\n%s", command, code, want, &notes)
			}
		}
	}
	expect("the model has no chat template", "generate --chat a", "tree --chat a", "repl --chat")
	files["chat_template.jinja"] = []byte("{% if")
	expect("cannot read the chat template", "generate --chat a", "repl")
}
