// Package dtype names the number formats that tensors are stored in and
// converts between them. All of them are little-endian, as is every machine
// that the project supports.
package dtype

import (
	"encoding/binary"
	"math"
	"unsafe"
)

// Type is a storage format.
type Type uint8

// The storage formats.
const (
	F32 Type = iota
	BF16
	F16
	// Int8 is for whole matrices of weights only; see [Int8Matrix].
	Int8
)

func (t Type) String() string { return [...]string{"f32", "bf16", "f16", "int8"}[t] }

// Size is the width of one element in bytes, without Int8's scales.
func (t Type) Size() int { return [...]int{4, 2, 2, 1}[t] }

// MatrixSize is the number of bytes in a matrix.
func (t Type) MatrixSize(rows, cols int) int {
	if t == Int8 {
		return (rows + PanelRows - 1) / PanelRows * PanelSize(cols)
	}
	return rows * cols * t.Size()
}

// Decode widens len(dst) elements of src, which need not be aligned.
func (t Type) Decode(dst []float32, src []byte) {
	switch t {
	case F32:
		copy(Bytes(dst), src[:4*len(dst)])
	case BF16:
		for ; len(dst) >= 4 && len(src) >= 8; dst, src = dst[4:], src[8:] {
			four := binary.LittleEndian.Uint64(src)
			dst[0], dst[1] = FromBF16(uint16(four)), FromBF16(uint16(four>>16))
			dst[2], dst[3] = FromBF16(uint16(four>>32)), FromBF16(uint16(four>>48))
		}
		for i := range dst {
			dst[i] = FromBF16(binary.LittleEndian.Uint16(src[2*i:]))
		}
	case F16:
		for i := range dst {
			dst[i] = FromF16(binary.LittleEndian.Uint16(src[2*i:]))
		}
	case Int8:
		panic("int8 elements cannot be decoded apart from their matrix")
	}
}

// Encode stores src in dst, rounding to the nearest even value.
func (t Type) Encode(dst []byte, src []float32) {
	switch t {
	case F32:
		copy(dst[:4*len(src)], Bytes(src))
	case BF16:
		for i, v := range src {
			binary.LittleEndian.PutUint16(dst[2*i:], ToBF16(v))
		}
	case F16:
		for i, v := range src {
			binary.LittleEndian.PutUint16(dst[2*i:], ToF16(v))
		}
	case Int8:
		panic("int8 elements cannot be encoded apart from their matrix")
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

// Element is a number that tensors are made of.
type Element interface {
	~float32 | ~uint16 | ~int32 | ~uint32 | ~int64 | ~uint64
}

// Bytes is the memory of values, not a copy.
func Bytes[T Element](values []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(zero)))
}

// View is data seen as elements, not a copy. data must be aligned for T.
func View[T Element](data []byte) []T {
	var zero T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(zero)))
}
