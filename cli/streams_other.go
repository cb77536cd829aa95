//go:build !unix

package cli

import "os"

// pollPipe cannot look into a pipe here, so each seems open and silent.
func pollPipe(*os.File) (waiting, closed bool) { return false, false }
