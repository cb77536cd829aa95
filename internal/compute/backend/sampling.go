package backend

import "time"

// Sampling asks for one token from each row of Values, by the rule of the package
// internal/compute/sampling. Each Buffer has an element for every row.
type Sampling struct {
	// Values are float32 probabilities, or float32 or bfloat16 Logits.
	Values Tensor
	Logits bool

	TopK                     Buffer // int32
	TopP, MinP, Temperatures Buffer // float32; nil is off. Only logits have the last two.
	Seeds, Positions         Buffer // uint64
	// Advance is added to each position, so that the same request draws anew.
	Advance uint64

	// IDs gets an int64: the token, BadValues or BadSettings.
	IDs Buffer
	// Stream, unless 0, is the CUDA stream to run on in place of the backend's own.
	Stream uintptr
}

// What a row of Sampling.IDs holds in place of a token.
const (
	BadValues   = -1
	BadSettings = -2
)

// Accelerator is a Backend with memory of its own.
type Accelerator interface {
	Backend
	// Borrow makes a Buffer of device memory that someone else owns.
	Borrow(address uintptr, bytes int) (Buffer, error)
	// MemoryInUse is what is taken on the device, by this process or any other.
	MemoryInUse() (int64, error)
	// Record captures what work starts on the device, without running it. Nothing
	// else may use the backend meanwhile.
	Record(work func() error) (Recording, error)
	// Join returns a Reducer once every rank has called it. broadcast must replace its
	// argument with rank 0's.
	Join(rank, ranks int, broadcast func([]byte) error) (Reducer, error)
}

// Recording is captured work.
type Recording interface {
	// Replay runs the work and returns the time that the device took.
	Replay() (time.Duration, error)
	Close()
}
