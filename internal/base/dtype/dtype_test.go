package dtype

import (
	"math"
	"testing"
)

func TestF16MatchesItsDefinition(t *testing.T) {
	for bits := range uint16(0x7c00) {
		exponent, fraction := int(bits>>10), float64(bits&0x3ff)
		want := math.Ldexp(1024+fraction, exponent-25)
		if exponent == 0 {
			want = math.Ldexp(fraction, -24)
		}
		if got := FromF16(bits); float64(got) != want || FromF16(bits|0x8000) != -got {
			t.Fatalf("%#04x is %g, want %g", bits, got, want)
		}
	}
}

func TestRoundingIsToNearestEven(t *testing.T) {
	for _, format := range []struct {
		infinity uint16
		from     func(uint16) float32
		to       func(float32) uint16
	}{{0x7c00, FromF16, ToF16}, {0x7f80, FromBF16, ToBF16}} {
		for bits := range format.infinity - 1 {
			low, high := format.from(bits), format.from(bits+1)
			middle := low + (high-low)/2
			got := [...]uint16{
				format.to(low), format.to(math.Nextafter32(middle, low)), format.to(middle),
				format.to(math.Nextafter32(middle, high)), format.to(-high),
			}
			if want := [...]uint16{bits, bits, bits + bits&1, bits + 1, bits + 0x8001}; got != want {
				t.Fatalf("between %g and %g: got %x, want %x", low, high, got, want)
			}
		}
		if format.to(math.MaxFloat32) != format.infinity || !math.IsInf(float64(format.from(format.infinity)), 1) {
			t.Error("overflow is not infinity")
		}
		if nan := format.from(format.to(math.Float32frombits(0x7f800001))); !math.IsNaN(float64(nan)) {
			t.Errorf("NaN became %g", nan)
		}
	}
}
