//go:build !purego

package stream

import "github.com/minigpt-go/minigpt/kernels/cpu/internal/amx"

func kernelsFor(set string) kernels {
	switch set {
	case "avx2":
		return kernels{[]func(*tile){tile1AVX2, tile2AVX2, tile3AVX2, tile4AVX2}, 8}
	case "avx512":
		first := tile1AVX512
		if amx.Present() {
			first = tile1Xeon
		}
		return kernels{[]func(*tile){first, tile2AVX512, tile3AVX512, tile4AVX512, tile5AVX512, tile6AVX512, tile7AVX512, tile8AVX512}, 16}
	}
	return kernels{}
}
