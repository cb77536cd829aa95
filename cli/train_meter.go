package cli

import (
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// A meter shows long work on the error stream: as a bar on a terminal, and
// elsewhere as an occasional line.
type meter struct {
	s        *streams
	terminal bool
	shown    time.Time
	bar      *progressbar.ProgressBar
}

func newMeter(s *streams) *meter {
	return &meter{s: s, terminal: isTerminal(s.err) && os.Getenv("TERM") != "dumb", shown: time.Now()}
}

// due reports whether it is time to call show again.
func (m *meter) due() bool {
	if m.terminal {
		return time.Since(m.shown) >= 100*time.Millisecond
	}
	return time.Since(m.shown) >= 10*time.Second
}

func (m *meter) show(done, total int, status string) {
	m.shown = time.Now()
	if !m.terminal {
		m.s.notef("%s", status)
		return
	}
	const barWidth, frameWidth = 12, 11 // the frame is the percentage and the brackets
	if columns, _, err := term.GetSize(int(m.s.err.(*os.File).Fd())); err == nil && columns > 0 {
		status = status[:min(len(status), max(columns-barWidth-frameWidth, 0))] // a wrapped line cannot be redrawn
	}
	if m.bar == nil {
		m.bar = progressbar.NewOptions(total, progressbar.OptionSetWriter(m.s.err), progressbar.OptionSetWidth(barWidth),
			progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false),
			progressbar.OptionShowDescriptionAtLineEnd(), progressbar.OptionClearOnFinish())
	}
	_ = m.bar.Set(done)
	m.bar.Describe(status)
}

// clear takes the bar off the screen, so that a line can be printed.
func (m *meter) clear() {
	if m.bar != nil {
		_ = m.bar.Clear()
	}
}
