package sampling

// nextOutside is the first index from start whose value is NaN or not from low to high,
// or else len(row).
func nextOutside(row []float32, start int, low, high float32) int {
	i := start + skipInside(row[start:], low, high)
	for i < len(row) && row[i] <= high && row[i] >= low {
		i++
	}
	return i
}
