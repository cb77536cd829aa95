package corpus

import (
	"io/fs"
	"syscall"
	"time"
)

// changeTime moves even when a tool puts the modification time back.
func changeTime(info fs.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix())
}
