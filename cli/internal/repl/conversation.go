package repl

import (
	"slices"
	"sort"
	"strings"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/tokenizer"
)

// maxVisibleTurns keeps a chat within the 2,000 messages that a template takes.
const maxVisibleTurns = 998

// turn is an entry and the model's reply.
type turn struct {
	Input string `json:"input"`
	Reply string `json:"reply"`
	// skipped is how many of a chat's first turns the model was not shown.
	skipped int
}

// conversation is a chat, or with no template one growing text.
type conversation struct {
	tokenizer *tokenizer.Tokenizer
	template  *inference.ChatTemplate
	system    *string
	turns     []turn
	// seen are the ids of the latest prompt and reply, which the Sampler has cached,
	// less those that are settled.
	seen    []int32
	settled settledText
}

func (c *conversation) isChat() bool { return c.template != nil }

func (c *conversation) replaceTurns(turns []turn) {
	c.turns, c.seen, c.settled = turns, nil, settledText{}
}

// textWith is the whole text once input is added.
func (c *conversation) textWith(input string) string { return joinTurns("", c.turns, input) }

// joinTurns starts a new line for each input, as the screen did, unless it begins with white space.
func joinTurns(before string, turns []turn, input string) string {
	var text strings.Builder
	text.WriteString(before)
	for _, t := range append(slices.Clip(turns), turn{Input: input}) {
		if soFar := text.String(); soFar != "" && t.Input != "" && !strings.HasSuffix(soFar, "\n") && !strings.ContainsAny(t.Input[:1], " \t\n") {
			text.WriteByte('\n')
		}
		text.WriteString(t.Input)
		text.WriteString(t.Reply)
	}
	return text.String()
}

func (c *conversation) skipped() int {
	if len(c.turns) == 0 {
		return 0
	}
	return c.turns[len(c.turns)-1].skipped
}

// chatPrompt returns the ids for the reply to input, and how many old turns they leave
// out. Once the ids pass limit they are cut to target, well below it, since each cut
// means evaluating all that is left.
func (c *conversation) chatPrompt(input string, limit, target int) (ids []int32, skipped int, err error) {
	skipped = max(c.skipped(), len(c.turns)-maxVisibleTurns)
	if ids, err = c.render(input, skipped); err != nil || len(ids) <= limit {
		return ids, skipped, err
	}
	skipped += sort.Search(len(c.turns)-skipped, func(more int) bool {
		ids, err := c.render(input, skipped+more)
		return err != nil || len(ids) <= target
	})
	ids, err = c.render(input, skipped)
	return ids, skipped, err
}

func (c *conversation) render(input string, skipped int) ([]int32, error) {
	var messages []inference.Message
	if c.system != nil {
		messages = append(messages, inference.Message{Role: chat.System, Content: *c.system})
	}
	for _, t := range c.turns[skipped:] {
		messages = append(messages, inference.Message{Role: chat.User, Content: t.Input},
			inference.Message{Role: chat.Assistant, Content: strings.ToValidUTF8(t.Reply, "\ufffd")})
	}
	ids, err := c.template.Prompt(append(messages, inference.Message{Role: chat.User, Content: input}))
	return c.reuseTokens(ids), err
}

// reuseTokens returns ids with their beginning spelled in the tokens already seen. A model
// often writes text in other tokens than the tokenizer would pick, and the cache would
// be of no use from there on.
func (c *conversation) reuseTokens(ids []int32) []int32 {
	keep, skip := c.matchSeen(ids)
	return slices.Concat(c.seen[:keep], ids[skip:])
}

// matchSeen finds the longest seen[:keep] and ids[:skip] that spell the same text. An
// added token matches only itself.
func (c *conversation) matchSeen(ids []int32) (keep, skip int) {
	// seen[:i] and ids[:j] have been taken; old and fresh are their unmatched bytes.
	var i, j int
	var old, fresh string
	for {
		if old == "" && fresh == "" {
			for i < len(c.seen) && j < len(ids) && c.seen[i] == ids[j] {
				i, j = i+1, j+1
			}
			keep, skip = i, j
		}
		if old == "" {
			old, i = c.plainToken(c.seen, i), i+1
		}
		if fresh == "" {
			fresh, j = c.plainToken(ids, j), j+1
		}
		n := min(len(old), len(fresh))
		if n == 0 || old[:n] != fresh[:n] {
			return keep, skip
		}
		old, fresh = old[n:], fresh[n:]
	}
}

// plainToken is the bytes of ids[i], or nothing past the end or for an added token.
func (c *conversation) plainToken(ids []int32, i int) string {
	if i >= len(ids) || c.tokenizer.IsAdded(ids[i]) {
		return ""
	}
	text, _ := c.tokenizer.Token(ids[i])
	return text
}
