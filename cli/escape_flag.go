package cli

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

// escapeFlag is --escape, for characters that are awkward to type in a shell.
type escapeFlag struct {
	enabled bool
	changed func(name string) bool
}

func (f *escapeFlag) register(cmd *cobra.Command, where string) {
	f.changed = cmd.Flags().Changed
	cmd.Flags().BoolVar(&f.enabled, "escape", false, `interpret \n, \t, \\ and the like in `+where)
}

var likelyEscape = regexp.MustCompile(`\\([nrt]|x[[:xdigit:]]{2}|u[[:xdigit:]]{4})`)

// apply interprets the texts in place. Without the flag it hints only at stop strings,
// since a prompt of source code has backslashes of its own.
func (f *escapeFlag) apply(s *streams, stops []string, system *string, prompts []string) (err error) {
	if !f.enabled {
		if at := slices.IndexFunc(stops, likelyEscape.MatchString); at >= 0 && !f.changed("escape") {
			s.notef("hint: --stop %s looks for a backslash; add --escape to interpret it", shellQuote(stops[at]))
		}
		return nil
	}
	for _, texts := range [][]string{stops, prompts} {
		for i := range texts {
			if texts[i], err = unescape(texts[i]); err != nil {
				return err
			}
		}
	}
	*system, err = unescape(*system)
	return err
}

// unescape interprets the escapes of a Go string or character, and keeps all other bytes.
func unescape(text string) (string, error) {
	var result strings.Builder
	for {
		at := strings.IndexByte(text, '\\')
		if at < 0 {
			return result.String() + text, nil
		}
		result.WriteString(text[:at])
		quote := byte('"')
		if text = text[at:]; strings.HasPrefix(text, `\'`) {
			quote = '\''
		}
		value, isRune, rest, err := strconv.UnquoteChar(text, quote)
		switch {
		case err != nil:
			return "", usageErrorf(`--escape cannot interpret %.2s; write \\ for a backslash, or use \n, \r, \t, \xFF or \uFFFF`, text)
		case isRune:
			result.WriteRune(value)
		default:
			result.WriteByte(byte(value))
		}
		text = rest
	}
}
