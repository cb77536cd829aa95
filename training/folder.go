package training

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"github.com/minigpt-go/minigpt/internal/base/atomicfile"
	"github.com/minigpt-go/minigpt/internal/format/peft"
	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
)

const (
	stateFile     = "resume.state"
	weightsFile   = "model.safetensors"
	tokenizerFile = tokenizerfiles.Main
	metricsFile   = "metrics.jsonl"
	plotFile      = "loss.svg"
	lockFile      = ".minigpt-lock"
)

// runFiles are all that a run writes, in an order of removal that never leaves
// something that opens without its other parts.
var runFiles = []string{
	stateFile, peft.ConfigFile, peft.WeightsFile, weightsFile, "config.json", "generation_config.json", tokenizerFile, tokenizerfiles.Config,
	metricsFile, plotFile,
}

func holds(dir, name string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return err == nil
}

func holdsWeights(dir string) bool { return holds(dir, weightsFile) || holds(dir, peft.WeightsFile) }

// isRunFile keeps runs that lie inside a folder of data from becoming data.
func isRunFile(path string) bool {
	dir := filepath.Dir(path)
	return slices.Contains(runFiles, filepath.Base(path)) && (holds(dir, stateFile) || holds(dir, lockFile))
}

// checkFolder refuses a folder in which a new run would destroy something.
func checkFolder(dir string, overwrite bool) error {
	if err := checkOutsideHubCache(dir); err != nil {
		return err
	}
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return fmt.Errorf("%s is a file; give --out a folder", dir)
	}
	if err := checkWritable(dir); err != nil {
		return err
	}
	replaced := slices.Concat(runFiles, tokenizerfiles.Present(dir))
	clash := slices.IndexFunc(replaced, func(name string) bool { return holds(dir, name) })
	switch {
	case clash < 0:
		return nil
	case !holds(dir, stateFile) && !holdsWeights(dir) && !holds(dir, lockFile):
		return fmt.Errorf("%s is not a run's folder, and a run would replace its %s; choose another --out", dir, replaced[clash])
	case overwrite:
		return nil
	case holds(dir, stateFile):
		return fmt.Errorf("%s already holds a run; continue it with --resume, replace it with --overwrite, or choose another --out", dir)
	}
	return fmt.Errorf("%s already holds a model's files; replace them with --overwrite, or choose another --out", dir)
}

// checkWritable tries the nearest folder that exists, so that no long work comes before that failure.
func checkWritable(dir string) error {
	for dir = filepath.Clean(dir); !holds(dir, "") && dir != filepath.Dir(dir); {
		dir = filepath.Dir(dir)
	}
	probe, err := os.MkdirTemp(dir, ".minigpt-")
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot make the run's folder in %s: %w; choose another --out", dir, pathErr.Err)
	}
	return os.Remove(probe)
}

// lockFolder makes dir this run's alone. The system drops the lock when the
// process ends, however it ends.
func lockFolder(dir string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, fmt.Errorf("cannot make the run's folder: %w; choose another --out", err)
	}
	lock := flock.New(filepath.Join(dir, lockFile), flock.SetPermissions(0o666))
	if locked, err := lock.TryLock(); err != nil {
		return nil, fmt.Errorf("cannot lock the run's folder: %w; choose another --out", err)
	} else if !locked {
		return nil, fmt.Errorf("another run is using %s; wait for it, stop it, or choose another --out", dir)
	}
	unlock = func() { _ = lock.Unlock() }
	if err := atomicfile.RemoveLeftovers(dir); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

func removeRun(dir string) error {
	for _, name := range runFiles {
		if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return tokenizerfiles.RemoveStale(dir)
}
