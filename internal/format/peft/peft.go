// Package peft knows an adapter's folder, as Hugging Face's PEFT library writes it, and finds the
// model that it adapts. The central type is [Base].
package peft

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/minigpt-go/minigpt/internal/base/textfile"
	"github.com/minigpt-go/minigpt/internal/format/hub"
)

// The files of an adapter, and the key that names its base.
const (
	ConfigFile  = "adapter_config.json"
	WeightsFile = "adapter_model.safetensors"
	BaseKey     = "base_model_name_or_path"
)

const maxConfigBytes = 16 << 20

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}

// Is reports whether dir holds an adapter and no whole model.
func Is(dir string) bool {
	return exists(dir, ConfigFile) && !exists(dir, "model.safetensors") && !exists(dir, "model.safetensors.index.json")
}

// Base is the model that an adapter names: a path, or a Hugging Face id with an optional revision.
type Base struct {
	Name     string `json:"base_model_name_or_path"`
	Revision string `json:"revision"`
	adapter  string
}

// BaseAt names the model at path so that other machines can find it, if it was downloaded.
func BaseAt(path string) (Base, error) {
	path, err := filepath.Abs(path)
	if client, noCache := hub.FromEnvironment(); noCache == nil {
		if id, ok := client.IDOf(path); ok {
			return Base{Name: id.Owner + "/" + id.Name, Revision: id.Revision}, nil
		}
	}
	return Base{Name: path}, err
}

// BaseOf reads which model the adapter in dir is for.
func BaseOf(dir string) (Base, error) {
	base, path := Base{adapter: dir}, filepath.Join(dir, ConfigFile)
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxConfigBytes) {
		return base, fmt.Errorf("%s must be a regular file of at most %d MiB", path, maxConfigBytes>>20)
	}
	file, err := os.Open(path)
	if err != nil {
		return base, err
	}
	defer file.Close()
	if err := json.NewDecoder(textfile.NewReader(file, textfile.Unchecked)).Decode(&base); err != nil {
		return base, fmt.Errorf("%s is not an adapter's config (%w); correct it or download it again", path, err)
	}
	if base.Name == "" {
		return base, fmt.Errorf("%s names no base model; set its %s to a path or to owner/name", path, BaseKey)
	}
	return base, nil
}

// local tries the working folder, as PEFT does, and then the adapter's.
func (b Base) local() (string, bool) {
	if exists(b.Name) || filepath.IsAbs(b.Name) {
		return b.Name, exists(b.Name)
	}
	return filepath.Join(b.adapter, b.Name), exists(b.adapter, b.Name)
}

// ID is what to download, unless the base is a path.
func (b Base) ID() (hub.ID, bool) {
	name := b.Name
	if b.Revision != "" {
		name += "@" + b.Revision
	}
	_, isPath := b.local()
	id, err := hub.ParseID(name)
	return id, !isPath && err == nil && id.Tag == ""
}

// Path is where the base lies on this machine. It downloads nothing. The error matches [fs.ErrNotExist] if it is not there.
func (b Base) Path() (string, error) {
	path, found := b.local()
	if id, remote := b.ID(); remote {
		client, err := hub.FromEnvironment()
		if err != nil {
			return "", err
		}
		if path, found = client.Cached(id); !found {
			return "", b.Missing(fmt.Errorf("it is no path and has not been downloaded (%w)", fs.ErrNotExist))
		}
	}
	switch {
	case !found:
		return "", b.Missing(fs.ErrNotExist)
	case Is(path):
		return "", fmt.Errorf("the base model of %s, %.200q, is itself an adapter; export that one, and put the result in the %s of %s",
			b.adapter, b.Name, BaseKey, ConfigFile)
	}
	return path, nil
}

// Missing explains a failure to get the base.
func (b Base) Missing(cause error) error {
	return fmt.Errorf("the adapter in %s needs its base model %.200q, which cannot be had (%w); put it there, or set %s in %s to its path or to owner/name",
		b.adapter, b.Name, cause, BaseKey, ConfigFile)
}

// BasePath is the Path of BaseOf(dir).
func BasePath(dir string) (string, error) {
	base, err := BaseOf(dir)
	if err != nil {
		return "", err
	}
	return base.Path()
}
