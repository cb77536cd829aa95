package training

import (
	"errors"
	"math"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/human"
)

// chosenKeys remembers what the user has set, since the rest follows the length of the run.
type chosenKeys struct{ steps, warmup, evalEvery bool }

// unchosenKeys are what the default preset still adapts. While steps equals Steps, a short text may shorten the run.
type unchosenKeys struct {
	steps    int
	mlpWidth bool
}

// followSettings fits the warm-up to one layer of settings, which has changed before into c.
func (c Config) followSettings(before Config, settings []setting) (Config, error) {
	sets := func(key string) bool {
		return slices.ContainsFunc(settings, func(s setting) bool { return s.key == key })
	}
	switch {
	case sets("epochs") && c.Epochs == 0:
		return Config{}, errors.New("epochs must be above 0; leave it out to count in steps")
	case sets("steps") && sets("epochs"):
		return Config{}, errors.New("steps and epochs both give the length of the run; set one of them")
	case sets("steps"):
		c.Epochs = 0
	}
	if sets("steps") || sets("epochs") {
		c.unchosen.steps = 0
	}
	if c.unchosen.mlpWidth = c.unchosen.mlpWidth && !sets("mlp_width"); c.unchosen.mlpWidth && c.Width != before.Width {
		c.MLPWidth = 0
	}
	c.chosen = chosenKeys{
		steps:     c.chosen.steps || c.Steps != before.Steps,
		warmup:    sets("warmup_steps") || c.chosen.warmup && !sets("epochs"),
		evalEvery: sets("eval_every") || c.chosen.evalEvery,
	}
	if !sets("warmup_steps") {
		c.shortenWarmup(before.Steps)
	}
	return c, nil
}

func (c *Config) shortenWarmup(stepsBefore int) {
	if c.Schedule != wsd && 0 < c.Steps && c.Steps < stepsBefore {
		inProportion := int(float64(c.WarmupSteps) * float64(c.Steps) / float64(stepsBefore))
		c.WarmupSteps = min(c.WarmupSteps, max(c.Steps/10, inProportion))
	}
}

// settled ends the loading of a config, unless its length is still open.
func (c Config) settled() Config {
	if c.Epochs > 0 {
		return c
	}
	return c.withValidations()
}

// withValidations gives a short run several.
func (c Config) withValidations() Config {
	if c.chosen.steps && !c.chosen.evalEvery && c.Schedule != wsd {
		c.EvalEvery = min(c.EvalEvery, c.shortRunEvalEvery())
	}
	c.chosen = chosenKeys{}
	return c
}

func (c Config) shortRunEvalEvery() int {
	const wanted, leastApart = 4, 10
	return max(ceilDiv(c.Steps, wanted), leastApart)
}

// withEpochsAs turns Epochs into that many steps.
func (c Config) withEpochsAs(steps int) Config {
	before := c.Steps
	if c.Steps, c.chosen.steps = steps, steps != before; !c.chosen.warmup {
		c.shortenWarmup(before)
	}
	return c.withValidations()
}

// Past five passes over a text the default run learns it by heart, but it needs some steps to learn anything.
const mostDefaultEpochs, fewestDefaultSteps = 5, 100

func (c Config) defaultShortenedTo(steps int) Config {
	if c.Steps == c.unchosen.steps {
		c.Steps = min(c.Steps, max(steps, fewestDefaultSteps, c.WarmupSteps))
	}
	c.unchosen = unchosenKeys{}
	return c
}

// forData fixes the length of a run whose data makes this many sequences.
func (c Config) forData(sequences int) (Config, error) {
	c = c.withOwnSettings(c.ownSettings()) // so that a later change of their defaults leaves the run as it is
	if c.Epochs == 0 {
		return c.defaultShortenedTo(ceilDiv(mostDefaultEpochs*sequences, c.BatchSize)), nil
	}
	c.unchosen = unchosenKeys{}
	steps := math.Ceil(c.Epochs*float64(sequences)/float64(c.BatchSize) - 1e-9)
	if steps > maxSteps {
		return c, badOption("%v epochs would take over %s steps; ask for fewer", c.Epochs, human.Count(maxSteps))
	}
	if c = c.withEpochsAs(max(int(steps), 1)); c.WarmupSteps > c.Steps && c.Schedule != wsd {
		return c, badOption("warmup_steps is %d, but %v epochs are only %d steps; lower it", c.WarmupSteps, c.Epochs, c.Steps)
	}
	return c, nil
}
