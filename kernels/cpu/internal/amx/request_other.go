//go:build !linux || !amd64

package amx

// Present is false, as only Linux is asked for the unit.
func Present() bool { return false }

func request() bool { return false }
