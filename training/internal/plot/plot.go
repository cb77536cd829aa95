// Package plot draws a [Chart] of a few lines, on linear axes, as SVG.
package plot

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"strconv"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/human"
)

// Point is a place on a chart. Both numbers are finite.
type Point struct{ X, Y float64 }

// Series is one line.
type Series struct {
	Name   string
	Points []Point
	// Marked puts a dot on each point.
	Marked bool
}

// Chart has an x axis that starts at 0, and a y axis that fits the points.
type Chart struct {
	Title, XLabel, YLabel string
	Series                []Series
	// LegendBelow makes room for many names, and long ones.
	LegendBelow bool
}

// The picture's size, and the edges of the area inside the axes.
const (
	width, height            = 800, 480
	left, right, top, bottom = 72, 770, 52, 420
)

const legendRow = 20

var (
	colours = []string{"#2563eb", "#ea580c", "#16a34a", "#9333ea", "#0891b2", "#db2777", "#a16207", "#475569"}
	// Each round of the colours has its own dashes.
	dashes = []string{"", ` stroke-dasharray="8 4"`, ` stroke-dasharray="2 3"`}
)

// escape also spells out what XML cannot hold at all.
func escape(text string) string {
	return html.EscapeString(strings.NewReplacer("\ufffe", `\ufffe`, "\uffff", `\uffff`).Replace(human.EscapeLine(text)))
}

// shortened keeps the end of a name, where paths differ.
func shortened(name string) string {
	const longest = 80
	if runes := []rune(name); len(runes) > longest {
		return "…" + string(runes[len(runes)-longest:])
	}
	return name
}

// An axis runs between two multiples of a round step.
type axis struct {
	step        float64
	first, last int
}

func newAxis(low, high, leastStep float64) axis {
	const mostIntervals = 8
	rough := max((high-low)/mostIntervals, leastStep, math.Abs(high)*1e-6)
	power := math.Pow(10, math.Floor(math.Log10(rough)))
	step := 10 * power
	for _, factor := range []float64{5, 2, 1} {
		if factor*power >= rough {
			step = factor * power
		}
	}
	first := int(math.Floor(low / step))
	return axis{step, first, max(int(math.Ceil(high/step)), first+1)}
}

// place maps a value onto the pixels between from and to.
func (a axis) place(value, from, to float64) float64 {
	return from + (to-from)*(value/a.step-float64(a.first))/float64(a.last-a.first)
}

func (a axis) label(tick int) string { return strconv.FormatFloat(float64(tick)*a.step, 'g', 10, 64) }

func (c Chart) axes() (x, y axis) {
	longest, low, high := 0.0, math.Inf(1), math.Inf(-1)
	for _, series := range c.Series {
		for _, p := range series.Points {
			longest, low, high = max(longest, p.X), min(low, p.Y), max(high, p.Y)
		}
	}
	if low > high {
		low, high = 0, 1
	}
	return newAxis(0, longest, 1), newAxis(low, high, 0.001)
}

type canvas struct{ bytes.Buffer }

func (c *canvas) add(format string, args ...any) { fmt.Fprintf(c, format+"\n", args...) }

func (c *canvas) text(x, y float64, anchor, text string) {
	c.add(`<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`, x, y, anchor, escape(text))
}

func (c *canvas) line(x1, y1, x2, y2 float64, colour string, thickness int, dash string) {
	c.add(`<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" stroke="%s" stroke-width="%d"%s/>`, x1, y1, x2, y2, colour, thickness, dash)
}

// SVG is the chart as a file.
func (c Chart) SVG() []byte {
	const gridColour = "#e5e7eb"
	wholeHeight, legendLeft, legendTop := height, right-124.0, top+legendRow
	if c.LegendBelow {
		wholeHeight, legendLeft, legendTop = height+legendRow*(len(c.Series)+1), left, height+legendRow/2
	}
	var out canvas
	out.add(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" fill="#1f2937">`, width, wholeHeight)
	out.add(`<rect width="%d" height="%d" fill="white"/>`, width, wholeHeight)
	out.add(`<text x="%d" y="30" font-size="16">%s</text>`, left, escape(c.Title))
	out.text((left+right)/2, bottom+44, "middle", c.XLabel)
	out.add(`<text transform="translate(24 %d) rotate(-90)" text-anchor="middle">%s</text>`, (top+bottom)/2, escape(c.YLabel))

	xAxis, yAxis := c.axes()
	for tick := xAxis.first; tick <= xAxis.last; tick++ {
		x := xAxis.place(float64(tick)*xAxis.step, left, right)
		out.line(x, top, x, bottom, gridColour, 1, "")
		out.text(x, bottom+20, "middle", xAxis.label(tick))
	}
	for tick := yAxis.first; tick <= yAxis.last; tick++ {
		y := yAxis.place(float64(tick)*yAxis.step, bottom, top)
		out.line(left, y, right, y, gridColour, 1, "")
		out.text(left-8, y+4, "end", yAxis.label(tick))
	}

	for i, series := range c.Series {
		colour, dash := colours[i%len(colours)], dashes[i/len(colours)%len(dashes)]
		var points []byte
		for _, p := range series.Points {
			x, y := xAxis.place(p.X, left, right), yAxis.place(p.Y, bottom, top)
			points = fmt.Appendf(points, "%.1f,%.1f ", x, y)
			if series.Marked {
				out.add(`<circle cx="%.1f" cy="%.1f" r="4" fill="%s"/>`, x, y, colour)
			}
		}
		if len(series.Points) > 1 {
			out.add(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2" stroke-linejoin="round"%s/>`, bytes.TrimSpace(points), colour, dash)
		}
		y := float64(legendTop + legendRow*i)
		out.line(legendLeft, y, legendLeft+24, y, colour, 3, dash)
		out.text(legendLeft+32, y+4, "start", shortened(series.Name))
	}
	out.add(`</svg>`)
	return out.Bytes()
}
