package training

import (
	"fmt"

	"github.com/minigpt-go/minigpt/internal/base/human"
)

// A restart is what a change of length has left in a run. It is zero if the run is as it
// would have been with that length from the start.
type restart struct {
	// After the step From, the rate climbs from Rate to the schedule's, which it meets at the step Until.
	From  int     `json:"from,omitzero"`
	Until int     `json:"until,omitzero"`
	Rate  float64 `json:"rate,omitzero"`
	// MomentsFrom is the step after which the moments began again, as a finished run keeps none.
	MomentsFrom int `json:"moments_from,omitzero"`
}

// rateAt is the learning rate of a step, counted from 1.
func (r restart) rateAt(c Config, step int) float64 {
	rate := c.learningRateAt(step)
	if step < r.From || step >= r.Until {
		return rate
	}
	return min(rate, r.Rate+(rate-r.Rate)*float64(step-r.From)/float64(r.Until-r.From))
}

// withSteps is the run with another length; 0 means the one that it has.
func (s *state) withSteps(steps int, dir string) (state, error) {
	next := *s
	switch {
	case steps == 0 || steps == s.Config.Steps:
		return next, nil
	case steps <= s.Step:
		return next, badOption("the run in %s has reached step %d, so --steps must be more than that, not %d", dir, s.Step, steps)
	}
	c := &next.Config
	if c.Steps, c.Epochs = steps, 0; c.Schedule != wsd {
		c.WarmupSteps = min(c.WarmupSteps, steps)
	}
	if s.finished() {
		next.Restart.MomentsFrom = s.Step
	}
	// A jump up would undo what the low rate has gained.
	if rate := s.Restart.rateAt(s.Config, s.Step); s.Step > 0 && c.learningRateAt(s.Step) > rate {
		next.Restart.From, next.Restart.Rate = s.Step, rate
		next.Restart.Until = s.Step + max(1, min(c.WarmupSteps, (steps-s.Step)/4))
	}
	return next, c.Validate()
}

// describeRate says what the rate will do in a run that used to have this many steps.
func (s *state) describeRate(stepsBefore int) string {
	c, step := s.Config, s.Step+1
	rate := func(step int) string { return fmt.Sprintf("%.3g", s.Restart.rateAt(c, step)) }
	text := fmt.Sprintf("The run now has %s steps, not %s. The learning rate ", human.Count(c.Steps), human.Count(stepsBefore))
	top := min(max(s.Restart.Until, c.WarmupSteps), c.Steps)
	if s.Step > 0 && top > s.Step && s.Restart.rateAt(c, top) > s.Restart.rateAt(c, s.Step) {
		text, step = text+fmt.Sprintf("rises from %s to %s by step %s", rate(s.Step), rate(top), human.Count(top)), top
	} else {
		step = max(step, top)
		text += fmt.Sprintf("is %s at step %s", rate(step), human.Count(step))
	}
	course := "along a cosine"
	if c.Schedule == wsd {
		if course = "in a line"; c.lastLevelStep() > step {
			text += fmt.Sprintf(", stays there until step %s", human.Count(c.lastLevelStep()))
		}
	}
	if s.Restart.rateAt(c, c.Steps) >= s.Restart.rateAt(c, step) {
		return text + "."
	}
	return text + fmt.Sprintf(", then falls %s to %s.", course, rate(c.Steps))
}
