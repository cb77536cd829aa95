package bench

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/training"
)

// Bandwidth is the bytes a second at which the device reads a large array.
func Bandwidth(device backend.Backend) (float64, error) {
	const bytes = 1 << 30
	if host, ok := device.(backend.Host); ok {
		return hostBandwidth(host, int(min(bytes, cmp.Or(host.Info().MemoryBytes/4, bytes))))
	}
	array, err := backend.NewTensor(device, 1, bytes/4, dtype.F32)
	if err != nil {
		return 0, err
	}
	defer array.Buffer.Free()
	return queuedRate(float64(array.Size()), func() error { return device.Touch(array) }, array)
}

// hostBandwidth takes the faster of a plain pass and a product with one row, because
// some cores need several streams at once to fill their path to memory.
func hostBandwidth(host backend.Host, bytes int) (float64, error) {
	const cols = 1024
	// Pages that were never written are all one page of zeros, which stays in the cache.
	array, err := randomTensor(host, max(bytes/4/cols, 1), cols, dtype.F32)
	if err != nil {
		return 0, err
	}
	defer array.Buffer.Free()
	pass, err := hostRate(float64(array.Size()), func() error { return host.Touch(array) })
	if err != nil {
		return 0, err
	}
	product, err := productRate(host, float64(array.Size()), 1, array)
	return max(pass, product), err
}

// Arithmetic is the floating-point operations a second of a large matrix product in the
// given type. Its operands are random, because zeros run faster than real data.
func Arithmetic(device backend.Backend, typ dtype.Type) (float64, error) {
	size := 8192
	if onCPU(device) {
		size = 1536
	}
	weights, err := randomTensor(device, size, size, typ)
	if err != nil {
		return 0, err
	}
	defer weights.Buffer.Free()
	return productRate(device, 2*float64(size)*float64(weights.Len()), size, weights)
}

// productRate multiplies so many random rows by weights, which counts as amount.
func productRate(device backend.Backend, amount float64, rows int, weights backend.Tensor) (float64, error) {
	in, err := randomTensor(device, rows, weights.Cols, weights.Type)
	if err != nil {
		return 0, err
	}
	defer in.Buffer.Free()
	out, err := randomTensor(device, rows, weights.Rows, weights.Type)
	if err != nil {
		return 0, err
	}
	defer out.Buffer.Free()
	product, err := device.Compile(&backend.Program{Steps: []backend.Step{{
		Op: backend.Op{Kind: backend.Linear},
		In: []backend.Tensor{in}, Weights: []backend.Tensor{weights}, Out: []backend.Tensor{out},
	}}})
	if err != nil {
		return 0, err
	}
	defer product.Close()
	call := &backend.Call{Tokens: make([]int32, rows)}
	run := func() error { return product.Run(call) }
	if onCPU(device) {
		return hostRate(amount, run)
	}
	return queuedRate(amount, run, out)
}

func randomTensor(device backend.Backend, rows, cols int, typ dtype.Type) (backend.Tensor, error) {
	t, err := backend.NewTensor(device, rows, cols, typ)
	if err != nil {
		return t, err
	}
	noise := make([]float32, min(t.Len(), 1<<20))
	fillNormal(noise, 1, rand.NewPCG(1, 2))
	block := make([]byte, len(noise)*typ.Size())
	typ.Encode(block, noise)
	for offset := 0; offset < t.Size(); offset += len(block) {
		if err := t.Buffer.Write(offset, block[:min(len(block), t.Size()-offset)]); err != nil {
			t.Buffer.Free()
			return backend.Tensor{}, err
		}
	}
	return t, nil
}

// hostRate is the best of the runs that start within half a second, and of two at least.
func hostRate(amount float64, work func() error) (float64, error) {
	return bestRate(2, time.Second/2, amount, work)
}

// queuedRate is the best of a few rounds, each of which ends by reading from result.
func queuedRate(amount float64, work func() error, result backend.Tensor) (float64, error) {
	const rounds, repeats = 4, 8
	return bestRate(rounds, 0, repeats*amount, func() error {
		for range repeats {
			if err := work(); err != nil {
				return err
			}
		}
		return result.ReadFloats(make([]float32, 1))
	})
}

// bestRate runs work so many times at least, and again until minTime has passed.
func bestRate(times int, minTime time.Duration, amount float64, work func() error) (best float64, err error) {
	for run, began := 0, time.Now(); run < times || time.Since(began) < minTime; run++ {
		elapsed, err := timed(work)
		if err != nil {
			return 0, err
		}
		best = max(best, amount/elapsed.Seconds())
	}
	return best, nil
}

// TrainingFLOPS is the operations a second to set against [Arithmetic]. A token costs six
// for each parameter, and for each value that it attends to.
func TrainingFLOPS(config training.Config, speed training.Speed) float64 {
	return 6 * (float64(speed.Parameters) + float64(config.Layers*config.ContextLength*config.Width)) * speed.TokensPerSecond
}

// timed returns how long work takes, which on a coarse clock is still not 0.
func timed(work func() error) (time.Duration, error) {
	start := time.Now()
	err := work()
	return max(time.Since(start), 1), err
}

// fillNormal fills values with scale × normal noise.
func fillNormal(values []float32, scale float64, source rand.Source) {
	random := rand.New(source)
	for i := range values {
		values[i] = float32(scale * random.NormFloat64())
	}
}

func onCPU(device backend.Backend) bool {
	_, ok := device.(backend.Host)
	return ok
}
