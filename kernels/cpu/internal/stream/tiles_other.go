//go:build !amd64 || purego

package stream

func kernelsFor(string) kernels { return kernels{} }
