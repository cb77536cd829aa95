// Package launch works out the shapes of kernel launches. It needs no GPU, so that
// it can be tested anywhere.
package launch

// Card is what launch shapes depend on.
type Card struct {
	Capability      int // compute capability times ten
	Multiprocessors int
	SharedBytes     int // the most that a block may ask for
}

// LeastSharedBytes is the SharedBytes of the smallest cards.
const LeastSharedBytes = 99 << 10

// Shape is the size of one launch. Grid counts blocks, and a zero in it means 1.
type Shape struct {
	Grid        [3]int
	Threads     int
	SharedBytes int
	// Teams is the number of rows of Threads in a block; 0 means 1.
	Teams int
	// Cluster is the number of consecutive blocks that run together; 0 means 1.
	Cluster int
	// Boxes are the kernel's first parameters, at most four.
	Boxes []Boxes
}

// Boxes is a matrix of bfloat16 that a kernel copies in boxes of 64 columns, as in bulk.cuh.
type Boxes struct {
	Address                     uint64
	Rows, Cols, Stride, BoxRows int
}

// HasWarpgroups reports whether the card runs the products of wgmma.cuh.
func (c Card) HasWarpgroups() bool { return c.Capability == 90 }

// These follow sample_row.cuh and sample.cuh.
const (
	sampleThreads    = 512
	sampleMaxCluster = 8
)

// Sample spreads each row over as many blocks as can each have a multiprocessor, as long
// as each has enough to read to be worth its barriers.
func Sample(card Card, rows, vocabulary int) Shape {
	const leastShare = 4096
	cluster := 1
	for card.Capability >= 90 && cluster < sampleMaxCluster &&
		2*rows*cluster <= card.Multiprocessors && vocabulary >= 2*cluster*leastShare {
		cluster *= 2
	}
	return Shape{Grid: [3]int{rows * cluster}, Threads: sampleThreads, SharedBytes: LeastSharedBytes, Cluster: cluster}
}
