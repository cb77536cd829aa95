package hub

import (
	"os/exec"
	"testing"

	"github.com/minigpt-go/minigpt/internal/format/hub/hubtest"
	"github.com/minigpt-go/minigpt/internal/testkit/testenv"
)

func (f *fixture) python(script string) {
	f.Helper()
	command := exec.CommandContext(f.Context(), testenv.Python(f), "-c", "import huggingface_hub as hub\n"+script)
	command.Env = append(command.Environ(), "HF_HUB_DISABLE_TELEMETRY=1")
	if output, err := command.CombinedOutput(); err != nil {
		f.Fatalf("%v\n%s", err, output)
	}
}

func TestPythonUsesOurCache(t *testing.T) {
	f := newFixture(t)
	f.mustFetch(hubtest.ID)
	f.Traffic()
	f.python(`
for name in "config.json", "model.safetensors":
    cached = hub.hf_hub_download("owner/name", name, local_files_only=True)
    assert cached == hub.hf_hub_download("owner/name", name)
assert hub.try_to_load_from_cache("owner/name", "optional.json") is hub._CACHED_NO_EXIST
scan = hub.scan_cache_dir()
assert not scan.warnings and [(r.size_on_disk, list(r.refs)) for r in scan.repos] == [(100_003, ["main"])], scan
`)
	if _, downloads := f.Traffic(); len(downloads) > 0 {
		t.Errorf("Python downloaded %q", downloads)
	}
}

func TestWeUsePythonsCache(t *testing.T) {
	f := newFixture(t)
	f.python(`
for name in "config.json", "model.safetensors", "optional.json":
    try:
        hub.hf_hub_download("owner/name", name)
    except hub.errors.EntryNotFoundError:
        pass
`)
	f.Traffic()
	f.mustFetch(hubtest.ID)
	f.wantTraffic(1)
	f.Publish("main", f.files) // only the blobs' names can spare this download
	f.mustFetch(hubtest.ID)
	f.wantTraffic(4)
}
