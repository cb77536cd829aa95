//go:build !(amd64 || arm64) || purego

package quant

func assemblyKernels() []*kernels { return nil }
