package backend

// DropoutKey identifies the mask of one row. row is its Call.MaskRow;
// in attention it is that times Heads, plus the query head. So a mask depends
// on neither the device nor how the batch is divided or packed.
func DropoutKey(seed uint64, stream uint32, row int) uint32 {
	return uint32(Mix64(Mix64(Mix64(seed)+uint64(stream)) + uint64(row)))
}

// DropoutKeeps reports whether the element in this column (in attention, at this
// key position) survives. It uses only 32-bit operations, so that it vectorises.
func DropoutKeeps(key, column, threshold uint32) bool {
	h := key + column*0x9e3779b9
	h = (h ^ h>>16) * 0x85ebca6b
	h = (h ^ h>>13) * 0xc2b2ae35
	return h>>8 >= threshold
}

// DropoutThreshold is the rate as DropoutKeeps takes it.
func DropoutThreshold(rate float32) uint32 { return uint32(rate * (1 << 24)) }

// Mix64 is the SplitMix64 output function: near inputs give unrelated outputs.
func Mix64(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
