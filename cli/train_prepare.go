package cli

import (
	"fmt"

	"github.com/minigpt-go/minigpt/internal/base/human"
)

// A preparationMeter shows the stages of preparing a text, each on a meter of its own.
type preparationMeter struct {
	s     *streams
	stage string
	meter *meter
}

func (p *preparationMeter) show(stage string, done, total int64) {
	if total == 0 {
		p.clear()
		p.s.notef("%s", human.EscapeLine(stage))
		return
	}
	if p.meter == nil || stage != p.stage {
		p.clear()
		p.stage, p.meter = stage, newMeter(p.s)
	}
	if p.meter.due() {
		const steps = 1000 // a bar that has once been full is not drawn again
		p.meter.show(min(int(steps*done/total), steps-1), steps, fmt.Sprintf("%s: %s of %s", stage, human.Bytes(done), human.Bytes(total)))
	}
}

func (p *preparationMeter) clear() {
	if p.meter != nil {
		p.meter.clear()
		p.meter = nil
	}
}

func (p *preparationMeter) warn(message string) {
	p.clear()
	p.s.warnf("%s", human.EscapeLine(message))
}
