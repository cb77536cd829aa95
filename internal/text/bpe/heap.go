package bpe

// minHeap holds priorities packed into integers. Unlike container/heap it
// neither allocates for an element nor calls through an interface.
type minHeap []uint64

func (h *minHeap) push(x uint64) {
	*h = append(*h, x)
	items := *h
	i := len(items) - 1
	for i > 0 && items[(i-1)/2] > x {
		items[i] = items[(i-1)/2]
		i = (i - 1) / 2
	}
	items[i] = x
}

func (h *minHeap) pop() uint64 {
	items := *h
	least, n := items[0], len(items)-1
	x, i := items[n], 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && items[child+1] < items[child] {
			child++
		}
		if x <= items[child] {
			break
		}
		items[i], i = items[child], child
	}
	items[i] = x
	*h = items[:n]
	return least
}
