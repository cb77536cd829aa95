package backend

// Packing lays sequences of unequal lengths end to end. None is longer than Attention's SequenceLength.
type Packing struct {
	// Starts is the first row of each sequence, and then the number of rows.
	Starts []int32
	// PaddedRows is where each row would be if every sequence were padded to SequenceLength.
	// Dropout goes by that, so packing changes no mask.
	PaddedRows []int32
}

// AddSequence adds a sequence that padding would make paddedLength long.
func (p *Packing) AddSequence(length, paddedLength int) {
	if len(p.Starts) == 0 {
		p.Starts = append(p.Starts, 0)
	}
	first := (len(p.Starts) - 1) * paddedLength
	for position := range length {
		p.PaddedRows = append(p.PaddedRows, int32(first+position))
	}
	p.Starts = append(p.Starts, int32(len(p.PaddedRows)))
}

// MaskRow is a row's place in the whole global batch, padding included.
func (c *Call) MaskRow(row int) int {
	if len(c.PaddedRows) > 0 {
		row = int(c.PaddedRows[row])
	}
	return c.FirstRow + row
}
