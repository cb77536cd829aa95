package sampling

import (
	"math"
	"slices"
	"testing"
)

func TestNextOutsideFindsEachKindAtEachPlace(t *testing.T) {
	negativeZero := float32(math.Copysign(0, -1))
	for _, odd := range []float32{float32(math.NaN()), 1.001, -1e-40, Masked} {
		for length := range 70 {
			for place := range length + 1 {
				row := slices.Repeat([]float32{0, 1, negativeZero, 0.5, 1}, 15)
				row[place] = odd
				if got := nextOutside(row[:length], place/3, 0, 1); got != place {
					t.Fatalf("%v at %d of %d was found at %d", odd, place, length, got)
				}
			}
		}
	}
}
