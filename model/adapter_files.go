package model

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/graph"
	"github.com/minigpt-go/minigpt/internal/format/peft"
	"github.com/minigpt-go/minigpt/internal/format/safetensors"
)

const (
	peftPrefix = "base_model.model."
	// baseMarkKey is in the metadata of the tensors, where PEFT lets it be.
	baseMarkKey = "minigpt_base"
	tokensKey   = "trainable_token_indices"
	// tokenRows ends the name of the tensor whose rows, despite that name, replace those of the tokens.
	tokenRows = ".token_adapter.trainable_tokens_delta"
)

// understoodKeys of adapter_config.json are read here, or have no bearing on a trained adapter's arithmetic.
// Any other must be off, since PEFT keeps gaining variants.
var understoodKeys = []string{
	peft.BaseKey, "revision", "peft_type", "task_type", "r", "lora_alpha", "use_rslora", "bias", "init_lora_weights", tokensKey,
	"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "fan_in_fan_out", "lora_dropout", "inference_mode",
	"auto_mapping", "peft_version", "megatron_core", "qalora_group_size", "eva_config", "runtime_config", "ensure_weight_tying",
}

func isOff(value any) bool {
	list, isList := value.([]any)
	object, isObject := value.(map[string]any)
	return value == nil || value == false || isList && len(list) == 0 || isObject && len(object) == 0
}

// readAdapterConfig refuses what is not plain LoRA.
func readAdapterConfig(dir string) (Adapter, *keyReader, error) {
	object, err := readKeys(filepath.Join(dir, peft.ConfigFile))
	if err != nil {
		return Adapter{}, nil, err
	}
	r := &keyReader{keys: object}
	refuse := func(key string) {
		r.failf("%s = %s is not supported; merge the adapter in PEFT, with merge_and_unload, and use the saved model", key, r.shown(key))
	}
	for _, only := range [][2]string{{"peft_type", "LORA"}, {"task_type", "CAUSAL_LM"}, {"bias", "none"}} {
		if r.text(only[0], only[1]) != only[1] {
			refuse(only[0])
		}
	}
	// The other ways to start, such as PiSSA, change the base's weights.
	if way, named := object["init_lora_weights"].(string); named && !slices.Contains([]string{"gaussian", "eva", "orthogonal"}, way) {
		refuse("init_lora_weights")
	}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		if !slices.Contains(understoodKeys, key) && !isOff(object[key]) {
			r.failf("%.80q = %s is not supported; merge the adapter in PEFT, with merge_and_unload, and use the saved model", key, r.shown(key))
		}
	}
	a := Adapter{Rank: r.size("r", 8, maxRank), Alpha: r.positive("lora_alpha", 8)}
	if r.flag("use_rslora", false) {
		a.Alpha *= math.Sqrt(float64(a.Rank))
	}
	if r.err != nil {
		return Adapter{}, nil, fmt.Errorf("%s: %w", filepath.Join(dir, peft.ConfigFile), r.err)
	}
	return a, r, nil
}

func openAdapter(dir string, options Options) (*Model, error) {
	a, config, err := readAdapterConfig(dir)
	if err != nil {
		return nil, err
	}
	base, err := peft.BaseOf(dir)
	if err != nil {
		return nil, err
	}
	path, err := base.Path()
	if err != nil {
		return nil, err
	}
	m, err := Open(path, options)
	if errors.Is(err, fs.ErrNotExist) {
		err = base.Missing(err)
	}
	if err != nil || options.RandomWeights {
		return m, err
	}
	m.adapter = &adapter{a, base, m.config.VocabularySize}
	if _, remote := base.ID(); !remote { // a relative path would not hold from another folder
		m.adapter.base, err = peft.BaseAt(path)
	}
	if err = cmp.Or(err, m.loadAdapter(dir, config), m.readGeneration(filepath.Join(dir, generationFile))); err != nil {
		_ = m.Close()
		return nil, err
	}
	return m, nil
}

// adapterTensors hands out each tensor of an adapter's file once.
type adapterTensors struct {
	*checkpoint
	base string
}

func (t adapterTensors) misfit(format string, args ...any) error {
	return fmt.Errorf("the adapter in %s does not fit its base model %.200q: %s; check the %s in its %s",
		t.dir, t.base, fmt.Sprintf(format, args...), peft.BaseKey, peft.ConfigFile)
}

// take fills p, a float32 matrix, from the tensor of its name.
func (t adapterTensors) take(p *graph.Param) error {
	at, ok := t.locations[bareName(p.Name)]
	if !ok {
		return t.misfit("it lacks the tensor %s", p.Name)
	}
	delete(t.locations, bareName(p.Name))
	tensor, err := at.file.Tensor(at.name)
	if err != nil {
		return err
	}
	if !slices.Equal(tensor.Shape, p.Shape) {
		return t.misfit("%s has the shape %.80s, not %v", p.Name, fmt.Sprint(tensor.Shape), p.Shape)
	}
	data := make([]byte, len(tensor.Data))
	if err := (stored{tensor, at.file}).readInOrder(p, data, 0); err != nil {
		return err
	}
	p.Data = dtype.Bytes(make([]float32, p.Len()))
	tensor.Type.Decode(dtype.View[float32](p.Data), data)
	return nil
}

func (m *Model) loadAdapter(dir string, config *keyReader) error {
	t := adapterTensors{&checkpoint{dir: dir, locations: map[string]location{}}, m.adapter.base.Name}
	defer func() { _ = closeAll(t.files) }()
	if err := t.addFile(peft.WeightsFile, nil); errors.Is(err, fs.ErrNotExist) {
		return missingError(fmt.Sprintf("%s has no %s; save the adapter in that format, with PEFT's save_pretrained", dir, peft.WeightsFile))
	} else if err != nil {
		return err
	}
	adapted := slices.DeleteFunc(m.hidden(), func(p *graph.Param) bool {
		return !t.has(moduleOf(p)+".lora_A.weight") && !mustAdapt(config, moduleOf(p))
	})
	m.attach(m.withSiblings(adapted), 0)
	for _, p := range adapted {
		if err := cmp.Or(t.take(p.Adapter.A), t.take(p.Adapter.B)); err != nil {
			return err
		}
	}
	if err := m.loadTokenRows(t, config); err != nil {
		return err
	}
	unused := t.unused(nil)
	foreign := slices.IndexFunc(unused, func(name string) bool {
		return !strings.Contains(name, ".lora_") || strings.Contains(name, "embed") || strings.Contains(name, "lm_head")
	})
	switch {
	case foreign >= 0:
		return fmt.Errorf("the adapter in %s holds %.100q, and only LoRA on the linear layers before the head is supported; "+
			"merge it in PEFT, with merge_and_unload, and use the saved model", dir, unused[foreign])
	case len(unused) > 0:
		return t.misfit("that has no place for %.100q", unused[0])
	case len(adapted) == 0:
		return t.misfit("it adapts none of that model's layers")
	}
	if mark, marked := t.files[0].Metadata()[baseMarkKey]; marked && mark != m.baseMark() {
		m.warnings = append(m.warnings, fmt.Sprintf("the adapter in %s was trained on other weights than its base %.200q has now; put those back, or train it again", dir, t.base))
	}
	return nil
}

// baseMark tells one training of a base from another by its gains, which are few and survive any choice of the weights' type.
func (m *Model) baseMark() string {
	sum := crc32.NewIEEE()
	for _, p := range m.baseParams() {
		if p.Role == graph.Gain {
			values, rounded := make([]float32, p.Len()), make([]byte, 2*p.Len())
			p.Widen(values)
			dtype.BF16.Encode(rounded, values)
			sum.Write(rounded)
		}
	}
	return fmt.Sprintf("%08x", sum.Sum32())
}

// mustAdapt reports whether the config plainly lists a module. Where it has patterns or exceptions, the tensors decide.
func mustAdapt(config *keyReader, module string) bool {
	targets, _ := config.keys["target_modules"].([]any)
	return isOff(config.keys["exclude_modules"]) && isOff(config.keys["layers_to_transform"]) && slices.ContainsFunc(targets, func(target any) bool {
		return strings.HasSuffix("."+module, fmt.Sprint(".", target))
	})
}

// withSiblings adds the matrices that share a product with any of these, as k does with q and v.
func (m *Model) withSiblings(matrices []*graph.Param) []*graph.Param {
	product := func(p *graph.Param) string {
		if p.EndsSublayer {
			return p.Name
		}
		return strings.TrimSuffix(moduleOf(p), path.Ext(moduleOf(p)))
	}
	products := map[string]bool{}
	for _, p := range matrices {
		products[product(p)] = true
	}
	return slices.DeleteFunc(m.hidden(), func(p *graph.Param) bool { return !products[product(p)] })
}

// tableKey is a table's module as transformers names it, without its parents.
func tableKey(p *graph.Param) string {
	return strings.TrimSuffix(bareName(p.Name), ".weight")
}

func (m *Model) loadTokenRows(t adapterTensors, config *keyReader) error {
	for i, p := range m.tokenTables() {
		listed := config.keys[tokensKey]
		if byTable, ok := listed.(map[string]any); ok {
			listed = nil
			for key, ids := range byTable {
				if bareName(key+".weight") == bareName(p.Name) {
					listed = ids
				}
			}
		} else if i > 0 {
			continue
		}
		r := &keyReader{keys: keys{tokensKey: listed}}
		ids := r.tokenIDs(tokensKey, m.adapter.baseVocabulary+maxListedIDs)
		if r.err != nil {
			return fmt.Errorf("%s: %w", filepath.Join(t.dir, peft.ConfigFile), r.err)
		} else if len(ids) == 0 {
			continue
		}
		rows := &graph.Param{Name: tableKey(p) + tokenRows, Shape: []int{len(ids), p.Shape[1]}}
		if p.Role == graph.Head && !t.has(rows.Name) { // as older releases of transformers name it
			rows.Name = moduleOf(p) + tokenRows
		}
		m.claimTokens(ids)
		if err := cmp.Or(t.take(rows), m.Extend(int(slices.Max(ids))+1)); err != nil {
			return err
		}
		p.Data = slices.Clone(p.Data) // it may be mapped
		for row, id := range ids {
			p.Matrix().SetRows(int(id), dtype.View[float32](rows.Data)[row*p.Shape[1]:][:p.Shape[1]])
		}
	}
	return nil
}

// SaveAdapter writes the adapter into dir as PEFT does, with a generation_config.json beside it.
// Each file is replaced atomically, and dir is created if need be.
func (m *Model) SaveAdapter(dir string) error {
	if m.checkMade() != nil || m.closed || m.adapter == nil {
		return errors.New("only an open model that has an adapter can save one")
	}
	for _, name := range []string{weightsFile, indexFile} {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return fmt.Errorf("%s holds a whole model, which would hide the adapter; choose another folder", dir)
		}
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return fmt.Errorf("cannot make the adapter's folder: %w", err)
	}
	config := keys{
		"peft_type": "LORA", "task_type": "CAUSAL_LM", peft.BaseKey: m.adapter.base.Name, "r": m.adapter.Rank, "lora_alpha": m.adapter.Alpha,
		"lora_dropout": decimal(0), "bias": "none", "fan_in_fan_out": m.config.family().transposed, "inference_mode": true,
	}
	if m.adapter.base.Revision != "" {
		config["revision"] = m.adapter.base.Revision
	}
	var tensors []safetensors.Tensor
	add := func(p *graph.Param) {
		tensors = append(tensors, safetensors.Tensor{Name: m.nameInPEFT(p.Name), Type: p.Type, Shape: p.Shape, Data: inFileOrder(p)})
	}
	var targets []string
	everywhere := !slices.ContainsFunc(m.hidden(), func(p *graph.Param) bool { return p.Adapter == nil })
	for _, p := range m.hidden() {
		if p.Adapter == nil {
			continue
		}
		add(p.Adapter.A)
		add(p.Adapter.B)
		if everywhere {
			targets = append(targets, moduleOf(p)[strings.LastIndex(moduleOf(p), ".")+1:])
		} else {
			targets = append(targets, bareName(moduleOf(p)))
		}
	}
	slices.Sort(targets)
	config["target_modules"] = slices.Compact(targets)
	if ids := m.ownTokens(); len(ids) > 0 {
		byTable := keys{}
		for _, p := range m.tokenTables() {
			values := make([]float32, len(ids)*p.Shape[1])
			for row, id := range ids {
				p.Matrix().Row(values[row*p.Shape[1]:], int(id))
			}
			name := moduleOf(p)
			if byTable[tableKey(p)] = ids; p.Role == graph.Head {
				name = tableKey(p)
			}
			add(&graph.Param{Name: name + tokenRows, Shape: []int{len(ids), p.Shape[1]}, Data: dtype.Bytes(values)})
		}
		config[tokensKey] = byTable
	}
	if err := m.writeWeights(filepath.Join(dir, peft.WeightsFile), tensors, map[string]string{baseMarkKey: m.baseMark()}); err != nil {
		return err
	}
	if err := m.encodeGeneration().write(filepath.Join(dir, generationFile)); err != nil {
		return err
	}
	return config.write(filepath.Join(dir, peft.ConfigFile)) // last, so that a new folder that has one is complete
}

// nameInPEFT has to be exact, as PEFT passes over a tensor that it cannot place.
func (m *Model) nameInPEFT(name string) string {
	if rest, inner := strings.CutPrefix(name, "model."); inner && m.wrapped {
		name = "model.language_model." + rest
	}
	return peftPrefix + name
}
