package gguf

import (
	"fmt"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

// typeNames are ggml's, by number. Those that package dtype has under the same name can be read.
var typeNames = []string{
	"F32", "F16", "Q4_0", "Q4_1", 6: "Q5_0", "Q5_1", "Q8_0", "Q8_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q8_K",
	"IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "I8", "I16", "I32", "I64", "F64", "IQ1_M",
	"BF16", 34: "TQ1_0", "TQ2_0", 39: "MXFP4", "NVFP4",
}

func typeName(number uint32) string {
	if int64(number) < int64(len(typeNames)) && typeNames[number] != "" {
		return typeNames[number]
	}
	return fmt.Sprint("number ", number)
}

func typeOf(number uint32) (dtype.Type, bool) {
	return dtype.Named(strings.ToLower(typeName(number)))
}

// Types lists those that can be read.
func Types() (names []string) {
	for number, name := range typeNames {
		if _, ok := typeOf(uint32(number)); ok {
			names = append(names, name)
		}
	}
	return names
}
