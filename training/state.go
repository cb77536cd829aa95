package training

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/atomicfile"
	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/engine"
	"github.com/minigpt-go/minigpt/internal/format/safetensors"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
	"github.com/minigpt-go/minigpt/training/internal/tokencache"
)

// Version 2 has a checksum, and reads more kinds of files as records.
const stateVersion = "2"

// state is all that resuming needs beside the tensors. It is stored with them, as
// the metadata of one safetensors file, and holds nothing but Date that depends on time.
type state struct {
	Config Config `json:"config"`
	Data   Data   `json:"data"`
	// Init is where a fine-tune's model came from, and Initial its score there.
	Init    string `json:"init,omitzero"`
	Initial Score  `json:"initial,omitzero"`
	// FrozenHash is that of an adapter's base, which the folder does not hold.
	FrozenHash string `json:"frozen_hash,omitzero"`
	// Tokenizer is where a borrowed vocabulary came from.
	Tokenizer string `json:"tokenizer,omitzero"`
	// TextHash and TokenHash reveal changed data and a changed tokenizer. They depend
	// on content alone.
	TextHash  string `json:"text_hash"`
	TokenHash string `json:"token_hash"`
	// Files tells which of them has changed.
	Files           corpus.Manifest `json:"files,omitzero"`
	ValidationPaths []string        `json:"validation_paths,omitzero"`
	ValidationHash  string          `json:"validation_hash,omitzero"`
	ValidationFiles corpus.Manifest `json:"validation_files,omitzero"`
	// Version1Reading marks a run that began with a state of version 1, and reads its data as it did then.
	Version1Reading bool `json:"version1_reading,omitzero"`
	// Reencoded marks such a run that was lengthened after its end, when it no longer had its rows.
	Reencoded bool `json:"reencoded,omitzero"`
	// Date is the run's first day, if its chat template writes one.
	Date string `json:"date,omitzero"`

	Restart restart `json:"restart,omitzero"`

	Step int `json:"step"`
	// Recorded is the step of the last line of metrics, and LossSum the sum of the
	// losses since then.
	Recorded int     `json:"recorded"`
	LossSum  float64 `json:"loss_sum"`
	GradNorm float64 `json:"grad_norm"`
	// BestStep is 0 before the first validation.
	BestStep int   `json:"best_step"`
	Best     Score `json:"best"`

	rows *tokencache.Rows // the conversations of a run that began with version 1, stored as a tensor
}

func (s *state) finished() bool { return s.Recorded == s.Config.Steps }

type storedSlot struct {
	slot   engine.Slot
	prefix string
}

// slots are what is stored for each parameter. Before the first step the seed
// gives all of a new model, and after the last the moments are of no more use.
func (s *state) slots() []storedSlot {
	all := []storedSlot{{engine.Weights, "weights/"}, {engine.FirstMoment, "moment1/"}, {engine.SecondMoment, "moment2/"}}
	switch {
	case s.Step == 0 && s.Init == "":
		return nil
	case s.Step == 0 || s.finished():
		return all[:1]
	}
	return all
}

// tensors collects what the state's file will hold.
func (s *state) tensors(l *learner) ([]safetensors.Tensor, error) {
	var tensors []safetensors.Tensor
	if s.rows != nil && !s.finished() {
		tensors = append(tensors, rowsTensor(s.rows))
	}
	for _, stored := range s.slots() {
		for _, p := range l.params {
			if !l.trainer.Keeps(stored.slot, p) {
				continue
			}
			values, err := l.trainer.Read(stored.slot, p)
			if err != nil {
				return nil, err
			}
			// An update can overflow a step before the loss shows it.
			if slices.ContainsFunc(values, func(v float32) bool { return !isFinite(float64(v)) }) {
				return nil, notFinite("a weight", s.Step)
			}
			tensors = append(tensors, safetensors.Tensor{
				Name: stored.prefix + p.Name, Type: dtype.F32, Shape: p.Shape, Data: dtype.Bytes(values),
			})
		}
	}
	return tensors, nil
}

func (s *state) write(dir string, tensors []safetensors.Tensor) error {
	encoded, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, stateFile), func(w io.Writer) error {
		return safetensors.Write(w, tensors, map[string]string{"version": stateVersion, "run": string(encoded), "crc32": checksum(string(encoded), tensors)})
	})
}

// checksum covers the run's JSON, and then each tensor's name and data in the order of the names.
func checksum(run string, tensors []safetensors.Tensor) string {
	sum := crc32.NewIEEE()
	sum.Write([]byte(run))
	for _, t := range slices.SortedFunc(slices.Values(tensors), func(a, b safetensors.Tensor) int { return strings.Compare(a.Name, b.Name) }) {
		sum.Write([]byte(t.Name))
		sum.Write(t.Data)
	}
	return fmt.Sprintf("%08x", sum.Sum32())
}

func verifyState(dir string) error {
	file, err := safetensors.Open(filepath.Join(dir, stateFile))
	if err != nil {
		return damagedState(dir, err)
	}
	defer file.Close()
	stored, hasSum := file.Metadata()["crc32"]
	if !hasSum && file.Metadata()["version"] == "1" {
		return nil
	}
	var tensors []safetensors.Tensor
	for _, name := range file.Names() {
		tensor, err := file.Tensor(name)
		if err != nil {
			return damagedState(dir, err)
		}
		tensors = append(tensors, tensor)
	}
	if checksum(file.Metadata()["run"], tensors) != stored {
		return damagedState(dir, errors.New("it is damaged, as its checksum shows"))
	}
	return nil
}

func damagedState(dir string, cause error) error {
	return fmt.Errorf("the run in %s cannot be resumed from its %s (%w); start again with --overwrite", dir, stateFile, cause)
}

func readState(dir string) (state, error) {
	if !holds(dir, stateFile) {
		return state{}, fmt.Errorf("there is no run to resume in %s; give --out a run's folder, or leave out --resume", dir)
	}
	file, err := safetensors.Open(filepath.Join(dir, stateFile))
	if err != nil {
		return state{}, damagedState(dir, err)
	}
	defer file.Close()
	version := file.Metadata()["version"]
	if version != "1" && version != stateVersion {
		return state{}, fmt.Errorf("the run in %s has a state of version %.20q, and this program reads versions 1 to %s; resume it with the minigpt that began it",
			dir, version, stateVersion)
	}
	s := state{Version1Reading: version == "1"}
	if err := json.Unmarshal([]byte(file.Metadata()["run"]), &s); err != nil {
		return state{}, damagedState(dir, err)
	}
	if err := s.Config.validateRanges(); err != nil {
		return state{}, damagedState(dir, fmt.Errorf("config: %s", err.Error())) // no fault of the caller's options
	}
	if err := s.Config.validateArchitecture(); err != nil {
		return state{}, fmt.Errorf("the run in %s does not fit this program: %w; resume it with the one that began it", dir, err)
	}
	if !slices.IsSorted([]int{0, s.BestStep, s.Recorded, s.Step, s.Config.Steps}) || s.Restart.MomentsFrom > s.Step {
		return state{}, damagedState(dir, fmt.Errorf("step %d is out of place", s.Step))
	}
	return s, nil
}

// restore loads the state's tensors into l.
func (s *state) restore(dir string, l *learner) error {
	file, err := safetensors.Open(filepath.Join(dir, stateFile))
	if err != nil {
		return damagedState(dir, err)
	}
	defer file.Close()
	var values []float32
	for _, stored := range s.slots() {
		for _, p := range l.params {
			if !l.trainer.Keeps(stored.slot, p) {
				continue
			}
			tensor, err := file.Tensor(stored.prefix + p.Name)
			if err != nil {
				return damagedState(dir, err)
			}
			if !slices.Equal(tensor.Shape, p.Shape) {
				return damagedState(dir, fmt.Errorf("%s has the shape %v, not %v", tensor.Name, tensor.Shape, p.Shape))
			}
			values = slices.Grow(values[:0], p.Len())[:p.Len()]
			tensor.Type.Decode(values, tensor.Data)
			if err := l.trainer.Write(stored.slot, p, values); err != nil {
				return err
			}
		}
	}
	return nil
}
