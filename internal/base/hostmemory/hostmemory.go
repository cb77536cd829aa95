// Package hostmemory says how much memory this process may use, so that work which
// cannot fit is refused instead of killed. [Limit] ignores what is in use already.
package hostmemory

import (
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/pbnjay/memory"
)

// Limit is the machine's memory in bytes, or a container's share of it. It is 0 if unknown.
func Limit() int64 { return lowerToCgroup(os.DirFS("/"), int64(memory.TotalMemory())) }

// lowerToCgroup applies the limits of the process's control groups, of either
// version, and of their ancestors. A limit of 0 is unknown.
func lowerToCgroup(root fs.FS, limit int64) int64 {
	groups, _ := fs.ReadFile(root, "proc/self/cgroup") // only Linux has it
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || (fields[1] != "" && fields[1] != "memory") {
			continue
		}
		name := "memory.max"
		if fields[1] == "memory" {
			name = "memory.limit_in_bytes"
		}
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			text, _ := fs.ReadFile(root, path.Join("sys/fs/cgroup", fields[1], group, name))
			if bytes, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && (limit == 0 || bytes < limit) {
				limit = bytes
			}
			if group == "/" {
				break
			}
		}
	}
	return limit
}
