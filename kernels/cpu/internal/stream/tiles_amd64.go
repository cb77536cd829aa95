//go:build !purego

package stream

func kernelsFor(set string) kernels {
	switch set {
	case "avx2":
		return kernels{[]func(*tile){tile1AVX2, tile2AVX2, tile3AVX2, tile4AVX2}, 8}
	case "avx512":
		return kernels{[]func(*tile){tile1AVX512, tile2AVX512, tile3AVX512, tile4AVX512, tile5AVX512, tile6AVX512, tile7AVX512, tile8AVX512}, 16}
	}
	return kernels{}
}
