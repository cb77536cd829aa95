package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/format/hub"
	"github.com/minigpt-go/minigpt/internal/format/peft"
	"github.com/minigpt-go/minigpt/model"
)

// download fetches the model with a name that is no folder, unless that is more likely a mistyped path.
func download(ctx context.Context, s *streams, name string, options model.FetchOptions) (string, error) {
	id, err := hub.ParseID(name)
	if id.Tag == "" && strings.EqualFold(filepath.Ext(name), ".gguf") {
		return "", fmt.Errorf("there is no file %q; check the path, or write owner/name:Q4_K_M to download from Hugging Face", name)
	}
	if err != nil {
		return "", fmt.Errorf("there is no folder %q; name a model's folder, or a Hugging Face model as owner/name[@revision]", name)
	}
	client, err := hub.FromEnvironment()
	if err != nil {
		return "", fmt.Errorf("there is no folder %q, and %w", name, err)
	}
	parent, err := os.Stat(id.Owner)
	looksLocal := id.Owner == runsFolder || (err == nil && parent.IsDir())
	if looksLocal && !strings.ContainsAny(name, "@:") && !client.Knows(id) {
		return "", fmt.Errorf("there is no folder %q; check the path, or write %s@main to download a Hugging Face model of that name", name, name)
	}

	defer showDownload(s, id, &options)()
	dir, err := model.Fetch(ctx, name, options)
	if err != nil && !client.Knows(id) {
		return "", fmt.Errorf("there is no folder %q, and %w", name, err)
	}
	return dir, err
}

// downloadBase fetches the model that an adapter in dir needs, if it names one on Hugging Face.
func downloadBase(ctx context.Context, s *streams, dir string, options model.FetchOptions) error {
	base, _ := peft.BaseOf(dir) // FetchBase reports any fault
	id, _ := base.ID()
	defer showDownload(s, id, &options)()
	return model.FetchBase(ctx, dir, options)
}

func showDownload(s *streams, id hub.ID, options *model.FetchOptions) (finish func()) {
	progress := &downloadProgress{meter: newMeter(s), id: id, files: map[string]fileProgress{}}
	options.Progress = progress.update
	options.Stale = func(cause error) {
		progress.meter.clear()
		s.warnf("using the cached copy of %s, because %v", id, cause)
	}
	return progress.meter.clear
}

// downloadProgress shows all the files of a download on one meter.
type downloadProgress struct {
	meter *meter
	id    hub.ID
	files map[string]fileProgress
}

type fileProgress struct{ done, total int64 }

func (p *downloadProgress) update(file string, done, total int64) {
	if len(p.files) == 0 {
		p.meter.s.notef("Downloading %s.", p.id)
	}
	p.files[file] = fileProgress{done, total}
	if !p.meter.due() {
		return
	}
	var all fileProgress
	for _, file := range p.files {
		all.done += file.done
		all.total += file.total
	}
	// The total grows as files are found, and a bar that has once been full is not drawn again.
	const steps = 1000
	filled := min(int(steps*float64(all.done)/float64(max(all.total, 1))), steps-1)
	p.meter.show(filled, steps, human.Bytes(all.done)+" of "+human.Bytes(all.total))
}
