package training

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/format/safetensors"
	"github.com/minigpt-go/minigpt/internal/text/chat"
	"github.com/minigpt-go/minigpt/training/internal/tokencache"
)

// rowsName is the tensor in which a state of version 1 has its encoded conversations.
// A run that began so keeps them.
const rowsName = "conversations"

// rowsTensor has each row's length, inputs and targets. Float32 holds them exactly.
func rowsTensor(rows *tokencache.Rows) safetensors.Tensor {
	var values []float32
	for i := range rows.Count {
		r := rowOf(rows, i)
		values = append(values, float32(len(r.inputs)))
		for _, id := range slices.Concat(r.inputs, r.targets) {
			values = append(values, float32(id))
		}
	}
	return safetensors.Tensor{Name: rowsName, Type: dtype.F32, Shape: []int{len(values)}, Data: dtype.Bytes(values)}
}

func readRows(dir string) (*tokencache.Rows, error) {
	file, err := safetensors.Open(filepath.Join(dir, stateFile))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	tensor, err := file.Tensor(rowsName)
	if err != nil {
		return nil, err
	}
	values := make([]float32, len(tensor.Data)/tensor.Type.Size())
	tensor.Type.Decode(values, tensor.Data)
	ids := make([]int32, len(values))
	for i, value := range values {
		ids[i] = int32(value)
	}
	var examples []chat.Example
	for len(ids) > 0 {
		length := int(ids[0])
		if ids = ids[1:]; length < 1 || length > len(ids)/2 {
			return nil, errors.New("its conversations are damaged")
		}
		example := chat.Example{IDs: append(slices.Clone(ids[:length]), ids[2*length-1]), Assistant: []bool{false}}
		if slices.Min(example.IDs) < 0 {
			return nil, errors.New("its conversations are damaged")
		}
		for _, target := range ids[length : 2*length] {
			example.Assistant = append(example.Assistant, target != noTarget)
		}
		examples, ids = append(examples, example), ids[2*length:]
	}
	return tokencache.RowsOf(examples), nil
}
