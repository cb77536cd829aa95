//go:build !windows

package mapfile

import "os"

func openShared(path string) (*os.File, error) { return os.Open(path) }
