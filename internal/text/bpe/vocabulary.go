package bpe

import (
	"hash/maphash"
	"math/bits"
)

// vocabulary finds ids by spelling. Opening Llama 3 asks it 840,000 times, and
// a Go map of strings strewn over the file spends most of that on cache misses.
type vocabulary struct {
	spellings []byte // end to end, in the file's order
	entries   []vocabularyEntry
	// slots is an open-addressed table: some bits of the hash, then entryBits
	// holding an index into entries plus one.
	slots []uint32
	seed  maphash.Seed
}

type vocabularyEntry struct{ end, id int32 }

const (
	entryBits = 22 // enough for maxTokens
	entryMask = 1<<entryBits - 1
)

func (v *vocabulary) size() int { return len(v.entries) }

// add must be followed by index before anything is looked up.
func (v *vocabulary) add(spelling string, id int32) {
	v.spellings = append(v.spellings, spelling...)
	v.entries = append(v.entries, vocabularyEntry{int32(len(v.spellings)), id})
}

func (v *vocabulary) index() error {
	v.slots, v.seed = make([]uint32, 1<<bits.Len(uint(v.size()*3/2))), maphash.MakeSeed()
	for entry := range v.entries {
		slot, tag := v.slot(v.spelling(entry))
		if *slot != 0 {
			return damaged("the token %.40q appears twice", v.spelling(entry))
		}
		*slot = tag | uint32(entry+1)
	}
	return nil
}

func (v *vocabulary) spelling(entry int) []byte {
	if entry == 0 {
		return v.spellings[:v.entries[0].end]
	}
	return v.spellings[v.entries[entry-1].end:v.entries[entry].end]
}

// slot returns the spelling's slot, or the free one where it would go.
func (v *vocabulary) slot(spelling []byte) (slot *uint32, tag uint32) {
	hash := maphash.Bytes(v.seed, spelling)
	tag = uint32(hash>>32) &^ entryMask
	for i := hash; ; i++ {
		slot = &v.slots[i&uint64(len(v.slots)-1)]
		if *slot == 0 || (*slot&^entryMask == tag && string(v.spelling(int(*slot&entryMask)-1)) == string(spelling)) {
			return slot, tag
		}
	}
}

// entry returns the index in entries, or -1.
func (v *vocabulary) entry(spelling []byte) int {
	slot, _ := v.slot(spelling)
	return int(*slot&entryMask) - 1
}

// entryNear is entry, but quicker if the answer is guess or the one after.
func (v *vocabulary) entryNear(guess int, spelling []byte) int {
	for entry := guess; entry < min(guess+2, v.size()); entry++ {
		if string(v.spelling(entry)) == string(spelling) {
			return entry
		}
	}
	return v.entry(spelling)
}

// id returns noToken if there is no such token.
func (v *vocabulary) id(spelling []byte) int32 {
	if entry := v.entry(spelling); entry >= 0 {
		return v.entries[entry].id
	}
	return noToken
}
