package plot

import (
	"encoding/xml"
	"slices"
	"strings"
	"testing"
)

type picture struct {
	Texts   []string `xml:"text"`
	Circles []struct {
		X float64 `xml:"cx,attr"`
		Y float64 `xml:"cy,attr"`
	} `xml:"circle"`
}

func draw(t *testing.T, title string, points ...Point) picture {
	t.Helper()
	var p picture
	if err := xml.Unmarshal(Chart{Title: title, Series: []Series{{Points: points, Marked: true}}}.SVG(), &p); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestPointsLandOnTheAxes(t *testing.T) {
	const title = `<a href="x">&`
	p := draw(t, title, Point{0, 4}, Point{400, 2.5}, Point{800, 1})
	for i, want := range []Point{{left, top}, {(left + right) / 2, (top + bottom) / 2}, {right, bottom}} {
		if got := Point(p.Circles[i]); got != want {
			t.Errorf("point %d is at %v, want %v", i, got, want)
		}
	}
	for _, want := range []string{title, "0", "100", "800", "1", "2.5", "4"} {
		if !slices.Contains(p.Texts, want) {
			t.Errorf("no label %q among %q", want, p.Texts)
		}
	}
}

func TestAnyNameIsWellFormedText(t *testing.T) {
	chart := Chart{LegendBelow: true, Series: []Series{{Name: "</text><script>&\x1b\xff\uffff"}, {Name: strings.Repeat("é", 200) + "end"}}}
	var p picture
	if err := xml.Unmarshal(chart.SVG(), &p); err != nil {
		t.Fatal(err)
	}
	if want := []string{`</text><script>&\x1b\xff\uffff`, "…" + strings.Repeat("é", 77) + "end"}; !slices.Equal(p.Texts[len(p.Texts)-2:], want) {
		t.Errorf("the labels are %q", p.Texts)
	}
}

func TestAwkwardRangesStayInThePicture(t *testing.T) {
	for _, points := range [][]Point{nil, {{1, 0}}, {{1, 5}, {2, 5}}, {{1, 1e-9}, {1e9, 3e38}}, {{1, 3e38}}} {
		p := draw(t, "", points...)
		if len(p.Circles) != len(points) || len(p.Texts) > 30 {
			t.Errorf("%v: %d dots and %d labels", points, len(p.Circles), len(p.Texts))
		}
		for _, c := range p.Circles {
			if inside := c.X >= left && c.X <= right && c.Y >= top && c.Y <= bottom; !inside {
				t.Errorf("%v: a dot at %v", points, c)
			}
		}
	}
}
