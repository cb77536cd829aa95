//go:build !amd64 || purego

package sampling

// skipInside counts leading values from low to high. It may stop short.
func skipInside(row []float32, low, high float32) int {
	rest := row
	for len(rest) >= 8 && low == Masked && rest[0] <= high && rest[1] <= high && rest[2] <= high && rest[3] <= high &&
		rest[4] <= high && rest[5] <= high && rest[6] <= high && rest[7] <= high {
		rest = rest[8:]
	}
	return len(row) - len(rest)
}
