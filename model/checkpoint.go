package model

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/minigpt-go/minigpt/internal/format/safetensors"
)

const maxShards = 1024

// wrapperPrefixes are what the classes around a transformer, PEFT, torch.compile and
// DistributedDataParallel put in front of its tensors' names.
var wrapperPrefixes = []string{"base_model.", "transformer.", "model.", "gpt_neox.", "language_model.", "_orig_mod.", "module."}

func bareName(name string) string {
	for _, prefix := range wrapperPrefixes {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			return bareName(rest)
		}
	}
	if name == neoXHeadName { // which transformers 5 knows by both names
		return headName
	}
	return name
}

// checkpoint is the tensors of a folder, in one file or in shards.
type checkpoint struct {
	dir       string
	files     []*safetensors.File
	locations map[string]location // by bare name
}

type location struct {
	file *safetensors.File
	name string
}

// openCheckpoint prefers a single file to shards, as transformers does.
func openCheckpoint(dir string) (*checkpoint, error) {
	c := &checkpoint{dir: dir, locations: map[string]location{}}
	var err error
	if _, statErr := os.Stat(filepath.Join(dir, weightsFile)); errors.Is(statErr, fs.ErrNotExist) {
		err = c.addShards()
	} else {
		err = c.addFile(weightsFile, nil)
	}
	if err != nil {
		_ = closeAll(c.files)
		return nil, err
	}
	return c, nil
}

func (c *checkpoint) addShards() error {
	shards, err := readIndex(c.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return missingFile(c.dir, weightsFile)
	}
	if err != nil {
		return err
	}
	for _, shard := range slices.Sorted(maps.Keys(shards)) {
		err := c.addFile(shard, shards[shard])
		if errors.Is(err, fs.ErrNotExist) {
			return missingError(fmt.Sprintf("%s lacks the shard %q that its index lists; download it", c.dir, shard))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addFile takes the listed tensors from a file, or all when the list is nil.
func (c *checkpoint) addFile(fileName string, names []string) error {
	file, err := safetensors.Open(filepath.Join(c.dir, fileName))
	if err != nil {
		return err
	}
	c.files = append(c.files, file)
	if names == nil {
		names = file.Names()
	}
	for _, name := range names {
		bare := bareName(name)
		if other, taken := c.locations[bare]; taken {
			return fmt.Errorf("%s holds one tensor as both %.100q and %.100q; remove one", c.dir, other.name, name)
		}
		c.locations[bare] = location{file, name}
	}
	return nil
}

// readIndex gives the names of the tensors in each shard.
func readIndex(dir string) (map[string][]string, error) {
	path := filepath.Join(dir, indexFile)
	index, err := readKeys(path)
	if err != nil {
		return nil, err
	}
	weightMap, _ := index["weight_map"].(map[string]any)
	shards := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(weightMap)) {
		// Only the name is checked: in a hub cache every file is a link out of the folder.
		shard, _ := weightMap[name].(string)
		if !isPlainFileName(shard) {
			return nil, fmt.Errorf("%s puts tensor %.100q in %.100q; a shard must be a file in the model's own folder",
				path, name, shard)
		}
		shards[shard] = append(shards[shard], name)
	}
	if len(shards) == 0 || len(shards) > maxShards {
		return nil, fmt.Errorf("the weight_map of %s must list from 1 to %d shards, not %d", path, maxShards, len(shards))
	}
	return shards, nil
}

func isPlainFileName(name string) bool {
	return filepath.IsLocal(name) && !strings.ContainsFunc(name, func(c rune) bool {
		return c == '/' || c == '\\' || c == ':' || !unicode.IsPrint(c)
	})
}

func (c *checkpoint) has(name string) bool {
	_, ok := c.locations[bareName(name)]
	return ok
}

// stored is a tensor with the file that it is in.
type stored struct {
	safetensors.Tensor
	file *safetensors.File
}

// find returns the tensor of this name, whatever its prefix, and checks its shape.
func (c *checkpoint) find(name string, shape []int) (stored, error) {
	at, ok := c.locations[bareName(name)]
	if !ok {
		return stored{}, fmt.Errorf("the weights in %s lack the tensor %s; check that they belong with its %s",
			c.dir, name, configFile)
	}
	tensor, err := at.file.Tensor(at.name)
	if err != nil {
		return stored{}, err
	}
	if !slices.Equal(tensor.Shape, shape) {
		return stored{}, fmt.Errorf("the tensor %s in %s has the shape %.80s and %s calls for %v; check that they belong together",
			name, c.dir, fmt.Sprint(tensor.Shape), configFile, shape)
	}
	return stored{tensor, at.file}, nil
}
