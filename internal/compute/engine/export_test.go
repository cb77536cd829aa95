package engine

// RoundRowsUp makes a Trainer on the host fill packed batches as it does on an accelerator.
func (t *Trainer) RoundRowsUp() { t.runner.packer.roundsUp = true }
