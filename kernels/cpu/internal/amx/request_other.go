//go:build !linux || !amd64

package amx

func request() bool { return false }
