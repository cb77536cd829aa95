package treeview

import (
	"cmp"
	"strings"

	"github.com/rivo/uniseg"
)

// style is the parameter of a terminal's colour sequence.
type style string

const (
	plain  style = ""
	bold   style = "1"
	dim    style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
	cyan   style = "36"
)

// noBreakSpace prints as a space at which a line breaks only if it has no other. Escaped text
// cannot contain it.
const noBreakSpace = "\x00"

type span struct {
	text  string
	style style
}

// cell is what a reader sees as one character.
type cell struct {
	span
	width int
}

// wrap cuts spans into lines of at most room columns, or into one if room is 0. It
// breaks before a space where it can, and drops only that space.
func wrap(spans []span, room int) [][]span {
	if room == 0 {
		return [][]span{spans}
	}
	var cells []cell
	for _, s := range spans {
		for graphemes := uniseg.NewGraphemes(s.text); graphemes.Next(); {
			c := cell{span{graphemes.Str(), s.style}, graphemes.Width()}
			if c.text == noBreakSpace {
				c.width = 1
			}
			cells = append(cells, c)
		}
	}
	var lines [][]span
	for len(cells) > 0 {
		end, next := lineEnd(cells, room)
		lines, cells = append(lines, join(cells[:end])), cells[next:]
	}
	return lines
}

// lineEnd says where the first line ends and the second starts.
func lineEnd(cells []cell, room int) (end, next int) {
	space, glued := 0, 0
	for i, c := range cells {
		if c.text == " " {
			space = i
		} else if c.text == noBreakSpace && glued == 0 {
			glued = i
		}
		if room -= c.width; room >= 0 || i == 0 {
			continue
		}
		if at := cmp.Or(space, glued); at > 0 {
			return at, at + 1
		}
		return i, i
	}
	return len(cells), len(cells)
}

// join merges neighbours of one style.
func join(cells []cell) (spans []span) {
	var text strings.Builder
	for i, c := range cells {
		text.WriteString(c.text)
		if i == len(cells)-1 || cells[i+1].style != c.style {
			spans = append(spans, span{text.String(), c.style})
			text.Reset()
		}
	}
	return spans
}
