package gemm

import (
	"math"

	"github.com/minigpt-go/minigpt/kernels/cpu/internal/pool"
	"github.com/minigpt-go/minigpt/kernels/cpu/internal/simd"
)

const (
	// maxProducts is how many products share one job.
	maxProducts = 4
	// taskRows is enough rows to make the packing of B a small share of a task.
	taskRows = 1024
	// ownRows are enough for a thread to pack all of B, so that it keeps the rows that its cache holds.
	ownRows = 256
	// Among many threads some are slow, as when they share a core. So each gets spareTasks for
	// others to take, while those have leastSpareTask results.
	spareTasks, leastSpareTask = 4, 96 * 96
	// fetchCost is how many multiplications take as long as fetching and packing an element.
	fetchCost = 24
	// minTaskWork, in multiplications, is worth handing to another thread.
	minTaskWork = 16 << 10
	// streamTaskFloats is how much of B one task of an unpacked product reads.
	streamTaskFloats = 64 << 10
	maxCombineCols   = 2048
)

// Multiplier computes products on a pool, for one caller at a time.
type Multiplier struct {
	set           *simd.Set
	pool          *pool.Pool
	workspaces    []*Workspace
	thirds        []*thirdsWorkspace // made when they are first needed
	task, addTask pool.Task
	halfSum       []float32
	plans         [maxProducts]plan
}

// plan divides a product into a grid of tasks.
type plan struct {
	Product
	method             method
	tileRows, tileCols int
	rowParts, colParts int
}

// NewMultiplier returns a multiplier with a workspace for each of p's workers.
func NewMultiplier(set *simd.Set, p *pool.Pool) *Multiplier {
	m := &Multiplier{set: set, pool: p}
	m.task, m.addTask, m.halfSum = m.compute, m.addHalf, Aligned(maxHalvedFloats)
	for range p.Size() {
		m.workspaces = append(m.workspaces, NewWorkspace(set))
	}
	return m
}

// Workspace is that of one of the pool's workers.
func (m *Multiplier) Workspace(worker int) *Workspace { return m.workspaces[worker] }

// Multiply computes products, none of them empty, whose results do not overlap.
func (m *Multiplier) Multiply(products ...Product) {
	for len(products) > 0 {
		if products[0].halves() {
			m.multiplyHalves(&products[0])
			products = products[1:]
			continue
		}
		count, tasks := 0, 0
		for ; count < min(len(products), maxProducts) && !products[count].halves(); count++ {
			m.plans[count] = m.divide(&products[count], m.pool.Size())
			tasks += m.plans[count].tasks()
		}
		m.pool.Run(tasks, m.task)
		products = products[count:]
	}
}

func (p *plan) tasks() int { return p.rowParts * p.colParts }

func (m *Multiplier) divide(p *Product, threads int) plan {
	threads = max(1, min(threads, p.M*p.N*p.K/minTaskWork))
	d, panels := plan{*p, p.method(), m.set.TileRows, m.set.TileCols, 1, 1}, ceilDiv(p.N, m.set.TileCols)
	switch {
	case d.method == byDots:
		d.colParts = min(panels, roundUp(ceilDiv(p.N*p.K, streamTaskFloats), threads))
	case d.method == byCombining:
		d.colParts = min(panels, roundUp(ceilDiv(p.N, maxCombineCols), threads))
	case p.suitsThirds() && m.prepareThirds():
		d.method, d.tileRows, d.tileCols = byThirds, side, side
		d.cut(maxThirdsPanels, threads)
	default:
		d.cut(blockFloats/p.depth()/m.set.TileCols, threads)
	}
	return d
}

// prepareThirds reports whether the matrix unit can be used.
func (m *Multiplier) prepareThirds() bool {
	if m.thirds == nil && m.set.Thirds != nil && m.set.Thirds.Usable() {
		for range m.pool.Size() {
			m.thirds = append(m.thirds, newThirdsWorkspace(m.set))
		}
	}
	return m.thirds != nil
}

// cut chooses the grid, of tasks up to taskPanels wide, that equally fast threads would finish first.
func (p *plan) cut(taskPanels, threads int) {
	tiles, panels := ceilDiv(p.M, p.tileRows), ceilDiv(p.N, p.tileCols)
	leastDown, leastAcross := ceilDiv(p.M, taskRows), ceilDiv(panels, taskPanels)
	if !p.ATransposed && p.M >= threads*ownRows {
		leastDown = roundUp(leastDown, threads)
	}
	leastEach := max(ceilDiv(leastDown*leastAcross, threads), min(spareTasks, threads/2, p.M*p.N/(threads*leastSpareTask)))
	best := math.MaxInt
	for each := leastEach; each < leastEach+3; each++ {
		for across := leastAcross; across <= min(panels, leastAcross+threads, each*threads/leastDown); across++ {
			down := min(tiles, each*threads/across)
			rows, cols := ceilDiv(tiles, down)*p.tileRows, ceilDiv(panels, across)*p.tileCols
			if cost := each * (rows*cols + fetchCost*(rows+cols)); cost < best {
				best, p.rowParts, p.colParts = cost, down, across
			}
		}
	}
}

func (m *Multiplier) compute(worker, index int) {
	p := &m.plans[0]
	for i := 1; index >= p.tasks(); i++ {
		index -= p.tasks()
		p = &m.plans[i]
	}
	row, rowEnd := share(p.M, p.tileRows, index/p.colParts, p.rowParts)
	col, colEnd := share(p.N, p.tileCols, index%p.colParts, p.colParts)
	part := p.part(row, rowEnd, col, colEnd)
	switch w := m.workspaces[worker]; p.method {
	case byDots:
		w.dots(&part)
	case byCombining:
		w.combined(&part)
	case byPacking:
		w.packed(&part)
	case byThirds:
		m.thirds[worker].multiply(&part)
	}
}

// share is one of parts near-equal ranges of total, which start at multiples of unit.
func share(total, unit, index, parts int) (from, to int) {
	units := ceilDiv(total, unit)
	return index * units / parts * unit, min(total, (index+1)*units/parts*unit)
}
