// Package backend is the contract between the planner and the devices that do
// the arithmetic. The central type is [Backend]: it owns memory and turns a
// [Program] into an [Executable]. Every tensor is a dense row-major matrix.
package backend

import "github.com/minigpt-go/minigpt/internal/base/dtype"

// Backend is one device. Its methods, and those of whatever it returns, may be
// called from several goroutines, except that one Executable runs one Call at a
// time. Work takes effect in the order of the calls, but may still be under way
// when Run returns: Buffer.Read waits for it.
type Backend interface {
	Info() Info
	// Alloc returns zeroed memory, aligned to 64 bytes at least.
	Alloc(bytes int) (Buffer, error)
	// NewPageStore returns an empty store of KV-cache pages.
	NewPageStore(PageShape) (PageStore, error)
	// Compile does every check and allocation, so that Run needs none. It refuses an op,
	// a weight type or a feature of attention that the device lacks.
	Compile(*Program) (Executable, error)
	// Sample draws tokens. A bad row is reported in its id, not as an error.
	Sample(*Sampling) error
	// Touch reads a tensor once and does nothing else: the floor for any pass over it.
	Touch(Tensor) error
	Close() error
}

// Host is a Backend that computes in the process's own memory.
type Host interface {
	Backend
	// Wrap makes a Buffer of data without copying it.
	Wrap(data []byte) Buffer
}

// Info describes a device.
type Info struct {
	Name        string // "cpu" or "cuda:0"
	Description string // the instruction set or the card's name
	Threads     int    // CPU threads in use; 0 on a GPU
	MemoryBytes int64  // what the device can hold; 0 when unknown
	// Weights are the types that it multiplies as they are stored.
	Weights []dtype.Type
}

// Buffer is a block of device memory. Offsets are in bytes.
type Buffer interface {
	Write(offset int, src []byte) error
	Read(offset int, dst []byte) error
	Free()
}

// HostBuffer is what a Host allocates.
type HostBuffer interface {
	Buffer
	Bytes() []byte
}

// Executable is a compiled Program.
type Executable interface {
	// Run allocates nothing, and keeps no reference to the call's slices.
	Run(*Call) error
	Close()
}

// Stager is an Executable that can take in its next call while the device is at work.
type Stager interface {
	// Stage and then RunStaged do what Run does. A later Stage or Run replaces the call.
	Stage(*Call) error
	RunStaged() error
	// ReadLater reads a few float32 scalars as the work asked of the device so far leaves them.
	// wait does not wait for later work, and must be called before the next ReadLater.
	ReadLater(scalars ...Tensor) (wait func() ([]float32, error), err error)
}

// Reducer sums float32 tensors, in place, over the processes of a job. Each process
// starts sums of the same sizes in the same order.
type Reducer interface {
	// Start begins a sum after the work asked of the device so far. Later work runs
	// beside it, and must leave the tensor alone until Wait.
	Start(Tensor) error
	// Wait makes later work follow every sum that has been started.
	Wait() error
	Close()
}

// PageTokens is the number of positions in one KV-cache page.
const PageTokens = 32

// PageShape is what a page holds for each position: a key and a value for
// every head of a group of layers, which are those with a window or those without.
type PageShape struct {
	Layers, KVHeads, HeadDim int
	Type                     dtype.Type // that of the activations
	Window                   int        // the layers' AttentionSpec.Window
}

// PageBytes is the size of one page.
func (s PageShape) PageBytes() int {
	return s.Layers * s.KVHeads * 2 * PageTokens * s.HeadDim * s.Type.Size()
}

// FirstPage is the first page that a sequence of this length keeps. That is one before the
// window needs, so that the sequence can be rewound by a page's worth of tokens.
func (s PageShape) FirstPage(tokens int) int {
	return max(0, AttentionSpec{Window: s.Window}.FirstKey(tokens)/PageTokens-1)
}

// Bytes is the most memory that a sequence keeps while it grows to this length a token at a time.
func (s PageShape) Bytes(tokens int) int64 {
	pages := PagesFor(tokens)
	if s.Window > 0 {
		pages = min(pages, PagesFor(s.Window)+2)
	}
	return int64(pages) * int64(s.PageBytes())
}

// PagesFor is the number of pages that cover so many positions.
func PagesFor(tokens int) int { return (tokens + PageTokens - 1) / PageTokens }

// ByWindow picks what belongs to the layers with this window: full if it is 0, and otherwise windowed.
func ByWindow[T any](window int, full, windowed T) T {
	if window > 0 {
		return windowed
	}
	return full
}

// PageStore holds KV-cache pages, numbered from 0, in a layout of the backend's
// choosing. Who owns which page is the caller's business.
type PageStore interface {
	// Reserve makes pages 0 to count-1 usable and keeps their contents.
	Reserve(count int) error
	Copy(dst, src int32) error
	Shape() PageShape
	Free()
}
