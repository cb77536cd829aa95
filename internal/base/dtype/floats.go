package dtype

import (
	"encoding/binary"
	"math"
)

func widenF32(dst []float32, src []byte, _ int) { copy(Bytes(dst), src[:4*len(dst)]) }

func narrowF32(dst []byte, src []float32, _ int) { copy(dst[:4*len(src)], Bytes(src)) }

func widenBF16(dst []float32, src []byte, _ int) {
	for ; len(dst) >= 4 && len(src) >= 8; dst, src = dst[4:], src[8:] {
		four := binary.LittleEndian.Uint64(src)
		dst[0], dst[1] = FromBF16(uint16(four)), FromBF16(uint16(four>>16))
		dst[2], dst[3] = FromBF16(uint16(four>>32)), FromBF16(uint16(four>>48))
	}
	for i := range dst {
		dst[i] = FromBF16(binary.LittleEndian.Uint16(src[2*i:]))
	}
}

func narrowBF16(dst []byte, src []float32, _ int) {
	for i, v := range src {
		binary.LittleEndian.PutUint16(dst[2*i:], ToBF16(v))
	}
}

func widenF16(dst []float32, src []byte, _ int) {
	for i := range dst {
		dst[i] = FromF16(binary.LittleEndian.Uint16(src[2*i:]))
	}
}

func narrowF16(dst []byte, src []float32, _ int) {
	for i, v := range src {
		binary.LittleEndian.PutUint16(dst[2*i:], ToF16(v))
	}
}

// FromBF16 widens a bfloat16.
func FromBF16(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) }

// ToBF16 rounds v to a bfloat16.
func ToBF16(v float32) uint16 {
	bits := math.Float32bits(v)
	if bits&0x7fffffff > 0x7f800000 {
		return uint16(bits>>16) | 0x40 // rounding could turn a NaN into infinity
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// FromF16 widens an IEEE half.
func FromF16(bits uint16) float32 {
	sign := uint32(bits&0x8000) << 16
	rest := uint32(bits&0x7fff) << 13
	if bits&0x7c00 == 0x7c00 {
		return math.Float32frombits(sign | 0x7f800000 | rest)
	}
	// The product moves the exponent's bias and normalises subnormals.
	return math.Float32frombits(sign | math.Float32bits(math.Float32frombits(rest)*0x1p112))
}

// ToF16 rounds v to an IEEE half.
func ToF16(v float32) uint16 {
	bits := math.Float32bits(v)
	sign := uint16(bits>>16) & 0x8000
	bits &= 0x7fffffff
	switch {
	case bits > 0x7f800000:
		return sign | 0x7e00
	case bits >= 0x477ff000: // 65520 and above round to infinity
		return sign | 0x7c00
	case bits < 0x38800000: // below 2^-14 a half is a multiple of 2^-24
		return sign | uint16(math.RoundToEven(float64(math.Float32frombits(bits))*0x1p24))
	}
	return sign | uint16((bits-112<<23+0xfff+bits>>13&1)>>13)
}
