//go:build !windows

package safetensors

import "os"

func openShared(path string) (*os.File, error) { return os.Open(path) }
