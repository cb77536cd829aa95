package backend

import "math"

// AttentionSpec describes causal self-attention, for training and the KV cache alike.
type AttentionSpec struct {
	// Heads query heads share KVHeads key and value heads in equal groups.
	Heads, KVHeads, HeadDim int
	// Scale multiplies the scores; 0 means 1/√HeadDim.
	Scale float32
	// Window is how many positions a query sees, its own included; 0 means all.
	Window int
}

// ScoreScale is Scale with its default filled in.
func (a AttentionSpec) ScoreScale() float32 {
	if a.Scale == 0 {
		return float32(1 / math.Sqrt(float64(a.HeadDim)))
	}
	return a.Scale
}

// FirstKey is the first position that the query at a position sees.
func (a AttentionSpec) FirstKey(position int) int {
	if a.Window == 0 {
		return 0
	}
	return max(0, position+1-a.Window)
}
