package inference

import "slices"

// distinctIDs lists the ids of a sequence once each, so that the cost of a penalty
// is bounded by the vocabulary and not by the length.
type distinctIDs struct {
	ids  []int32
	seen []bool // by id; nil for a list that is not kept
}

func newDistinctIDs(ids []int32, vocabulary int) distinctIDs {
	d := distinctIDs{seen: make([]bool, vocabulary)}
	for _, id := range ids {
		d.add(id)
	}
	return d
}

func (d *distinctIDs) add(id int32) {
	if d.seen != nil && !d.seen[id] {
		d.ids, d.seen[id] = append(d.ids, id), true
	}
}

func (d *distinctIDs) clone() distinctIDs {
	return distinctIDs{slices.Clone(d.ids), slices.Clone(d.seen)}
}
