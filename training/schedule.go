package training

import "math"

// The schedules.
const (
	cosine = "cosine"
	wsd    = "wsd" // warm-up, stable, decay
)

// lastLevelStep is the step after which wsd's rate falls.
func (c Config) lastLevelStep() int {
	return c.Steps - int(math.Round(c.explicit().DecayShare*float64(c.Steps)))
}

// learningRateAt is the rate of a step, counted from 1.
func (c Config) learningRateAt(step int) float64 {
	if c.Schedule == wsd {
		// The fall ends just after the last step, which a rate of 0 would waste.
		done := float64(step-c.lastLevelStep()) / float64(c.Steps+1-c.lastLevelStep())
		return c.LearningRate * min(float64(step)/float64(max(c.WarmupSteps, 1)), 1, 1-(1-c.DecayTo)*done)
	}
	if step <= c.WarmupSteps {
		return c.LearningRate * float64(step) / float64(c.WarmupSteps)
	}
	done := float64(step-c.WarmupSteps) / float64(c.Steps-c.WarmupSteps)
	return c.LearningRate * (c.DecayTo + (1-c.DecayTo)*(1+math.Cos(math.Pi*done))/2)
}

// Under wsd nothing before the decay may depend on the run's length, or a lengthened run
// would differ from one that began so. That goes for these two as well.

// validatesAt reports whether a step ends with a validation.
func (c Config) validatesAt(step int) bool {
	if step == c.Steps || c.EvalEvery == 0 {
		return step == c.Steps
	}
	apart := c.shortRunEvalEvery()
	return step%c.EvalEvery == 0 || c.Schedule == wsd && step > c.lastLevelStep() && apart < c.EvalEvery && step%apart == 0
}

// recordsAt gives a run some hundreds of lines of metrics.
func (c Config) recordsAt(step int) bool {
	switch {
	case c.Schedule != wsd:
		return step%min(max(c.Steps/200, 1), 100) == 0
	case step <= 2000:
		return step <= 100 || step%10 == 0
	}
	return step%100 == 0
}
