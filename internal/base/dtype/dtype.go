// Package dtype is the table of the number formats that tensors are stored in. The
// central type is [Type]. All of them are little-endian, as is every machine that the
// project supports.
package dtype

import (
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/minigpt-go/minigpt/internal/base/human"
)

// Type is a storage format.
type Type uint8

// The storage formats.
const (
	F32 Type = iota
	BF16
	F16
	Int8
	// These are GGUF's, under its names. Their rows are whole blocks, and only Q8_0 and Q4_0 can be written.
	Q8_0
	Q4_0
	Q4_1
	Q5_0
	Q5_1
	Q4_K
	Q5_K
	Q6_K
)

// A format stores a matrix as blocks: a panel of them from left to right for each
// blockRows rows, padded with zeros.
type format struct {
	name                             string
	blockRows, blockCols, blockBytes int
	// widen and narrow convert the start of one of a panel's rows.
	widen  func(dst []float32, panel []byte, row int)
	narrow func(panel []byte, src []float32, row int)
	// inFiles says that model files hold it. The others exist for one device's kernels.
	inFiles bool
	// help, if set, offers it as a type to convert a model's weights to, and its first word is the name for that.
	help string
}

var formats = [...]format{
	F32:  {"f32", 1, 1, 4, widenF32, narrowF32, true, "f32"},
	BF16: {"bf16", 1, 1, 2, widenBF16, narrowBF16, true, "bf16 (faster, as activations may be rounded too)"},
	F16:  {"f16", 1, 1, 2, widenF16, narrowF16, true, ""},
	Int8: {"int8", PanelRows, BlockCols, BlockSize, widenInt8, narrowInt8, false, "int8"},
	Q8_0: ggufFormat(Q8_0, "q8_0", BlockCols, 34, narrowQ8_0, ""),
	Q4_0: ggufFormat(Q4_0, "q4_0", BlockCols, 18, narrowQ4_0, "int4"),
	Q4_1: ggufFormat(Q4_1, "q4_1", BlockCols, 20, nil, ""),
	Q5_0: ggufFormat(Q5_0, "q5_0", BlockCols, 22, nil, ""),
	Q5_1: ggufFormat(Q5_1, "q5_1", BlockCols, 24, nil, ""),
	Q4_K: ggufFormat(Q4_K, "q4_k", superBlockCols, 144, nil, ""),
	Q5_K: ggufFormat(Q5_K, "q5_k", superBlockCols, 176, nil, ""),
	Q6_K: ggufFormat(Q6_K, "q6_k", superBlockCols, 210, nil, ""),
}

// ParseConversion returns the type that a model's weights are to take, or nil for "auto".
func ParseConversion(name string) (*Type, error) {
	names := []string{"auto"}
	for t, f := range formats {
		if option, _, _ := strings.Cut(f.help, " "); option != "" {
			if names = append(names, option); name == option {
				return new(Type(t)), nil
			}
		}
	}
	if name == "" || name == "auto" {
		return nil, nil
	}
	return nil, fmt.Errorf("must be %s, not %q", human.Or(names), name)
}

// ConversionHelp describes what ParseConversion takes.
func ConversionHelp() string {
	help := []string{"auto (as stored)"}
	for _, f := range formats {
		help = append(help, f.help)
	}
	return human.Or(slices.DeleteFunc(help, func(text string) bool { return text == "" }))
}

func (t Type) String() string { return formats[t].name }

// InFiles reports whether model files hold this type.
func (t Type) InFiles() bool { return formats[t].inFiles }

// Block is the shape of the elements that are stored together.
func (t Type) Block() (rows, cols int) { return formats[t].blockRows, formats[t].blockCols }

// Quantised reports whether elements share a scale, and so are for matrices of weights only.
func (t Type) Quantised() bool { return formats[t].blockCols > 1 }

// Size is the bytes in a block, which is one element unless the type is quantised.
func (t Type) Size() int { return formats[t].blockBytes }

// MatrixSize is the number of bytes in a matrix.
func (t Type) MatrixSize(rows, cols int) int {
	f := &formats[t]
	return (rows + f.blockRows - 1) / f.blockRows * ((cols + f.blockCols - 1) / f.blockCols) * f.blockBytes
}

// Decode widens len(dst) elements of src, which need not be aligned. Int8 needs a [Matrix].
func (t Type) Decode(dst []float32, src []byte) {
	switch t { // a call through the table would move a kernel's buffers to the heap
	case F32:
		widenF32(dst, src, 0)
	case BF16:
		widenBF16(dst, src, 0)
	case F16:
		widenF16(dst, src, 0)
	default:
		t.widenRuns(dst, src)
	}
}

// Encode stores src in dst, rounding to the nearest even value. A quantised type needs a [Matrix].
func (t Type) Encode(dst []byte, src []float32) { formats[t].narrow(dst, src, 0) }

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
