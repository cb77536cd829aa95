//go:build !purego

package sampling

// skipInside counts leading values from low to high. It may stop short.
//
//go:noescape
func skipInside(row []float32, low, high float32) int
