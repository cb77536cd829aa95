//go:build !unix

package simd

import "testing"

// beforeGuardPage has no faulting page here, so only results and guard values are checked.
func beforeGuardPage(_ *testing.T, size int) []byte { return make([]byte, size) }
