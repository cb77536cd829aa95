package training

import (
	"time"
)

// A savePolicy keeps saving to a small share of a run's time. When a run saves
// has no effect on what it leaves in the end.
type savePolicy struct {
	interval time.Duration // between saves, unless there is a new best model
	patience time.Duration // train at least this many times as long as a save takes
}

var defaultSavePolicy = savePolicy{interval: 15 * time.Second, patience: 50}

// A checkpointer writes a run's folder.
type checkpointer struct {
	savePolicy
	dir     string
	learner *learner

	lastSave time.Time
	saveTime time.Duration
	// best is a copy of the best weights, which the folder lacks while unsaved.
	best    [][]byte
	unsaved bool
}

func newCheckpointer(dir string, l *learner, policy savePolicy) *checkpointer {
	const firstGuess = 32 * time.Nanosecond // for each parameter: 16 bytes at 500 MB/s
	return &checkpointer{
		savePolicy: policy, dir: dir, learner: l,
		lastSave: time.Now(), saveTime: time.Duration(l.parameters()) * firstGuess,
	}
}

func (c *checkpointer) due() bool {
	waited := time.Since(c.lastSave)
	return waited >= c.patience*c.saveTime && (c.unsaved || waited >= c.interval)
}

// keepWeights makes the current weights the model that the next save writes.
func (c *checkpointer) keepWeights() error {
	if err := c.learner.trainer.SyncWeights(); err != nil {
		return err
	}
	if c.best == nil {
		c.best = make([][]byte, len(c.learner.params))
	}
	for i, p := range c.learner.params {
		c.best[i] = append(c.best[i][:0], p.Data...)
	}
	c.unsaved = true
	return nil
}

// save writes the state last. So whenever it is cut short, the folder holds a
// whole model and a whole state, from which a resumed run reaches that model again.
func (c *checkpointer) save(s *state) error {
	began := time.Now()
	tensors, err := s.tensors(c.learner)
	if err != nil {
		return err
	}
	if s.BestStep == 0 { // until the first validation, the newest model stands in
		if err := c.keepWeights(); err != nil {
			return err
		}
	}
	if err := c.saveModel(); err != nil {
		return err
	}
	if err := writePlot(c.dir); err != nil {
		return err
	}
	if err := s.write(c.dir, tensors); err != nil {
		return err
	}
	c.lastSave, c.saveTime = time.Now(), time.Since(began)
	return nil
}

func (c *checkpointer) saveModel() error {
	if !c.unsaved {
		return nil
	}
	swap := func() {
		for i, p := range c.learner.params {
			p.Data, c.best[i] = c.best[i], p.Data
		}
	}
	swap()
	defer swap()
	save := c.learner.model.Save
	if c.learner.config.adapts() {
		save = c.learner.model.SaveAdapter
	}
	err := save(c.dir)
	c.unsaved = err != nil
	return err
}
