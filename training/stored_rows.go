package training

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/format/safetensors"
)

// rowsName is the state's tensor of encoded conversations. They are kept because
// a template may write today's date, as Llama 3.2's does.
const rowsName = "conversations"

// rowsTensor has each row's length, inputs and targets. Float32 holds them exactly.
func rowsTensor(rows []row) safetensors.Tensor {
	var values []float32
	for _, r := range rows {
		values = append(values, float32(len(r.inputs)))
		for _, id := range slices.Concat(r.inputs, r.targets) {
			values = append(values, float32(id))
		}
	}
	return safetensors.Tensor{Name: rowsName, Type: dtype.F32, Shape: []int{len(values)}, Data: dtype.Bytes(values)}
}

func readRows(dir string) ([]row, error) {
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
	var rows []row
	for len(ids) > 0 {
		length := int(ids[0])
		if ids = ids[1:]; length < 1 || length > len(ids)/2 {
			return nil, errors.New("its conversations are damaged")
		}
		rows, ids = append(rows, row{ids[:length], ids[length : 2*length]}), ids[2*length:]
	}
	return rows, nil
}
