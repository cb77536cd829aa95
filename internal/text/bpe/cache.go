package bpe

import (
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
)

const (
	maxPackedBytes = 15  // a pre-token this short is its own key
	maxCachedBytes = 256 // longer ones seldom come again
	inlineIDs      = 3

	// A cache starts small, so that a short prompt costs little, and holds at
	// most 8 MiB of entries and 6 MiB beside them.
	minCacheEntries = 1 << 10
	maxCacheEntries = 1 << 18
	maxSpilledIDs   = 1 << 20
	maxSpilledBytes = 1 << 21
)

// cacheKey is a short pre-token's bytes, or a long one's hash, with the length
// on top. It is never zero.
type cacheKey struct{ low, high uint64 }

// cacheEntry is half a cache line, and for most pre-tokens all that is read.
type cacheEntry struct {
	key   cacheKey
	count int32
	// ids holds the ids of a short pre-token with few of them. Otherwise it
	// holds where they start in spilledIDs and the text in spilledText.
	ids [inlineIDs]int32
}

// cache remembers the ids of pre-tokens in an open-addressed table, and starts
// afresh when that is full. It belongs to one goroutine at a time.
type cache struct {
	entries     []cacheEntry
	used        int
	spilledIDs  []int32
	spilledText []byte
	salt        cacheKey
	seed        maphash.Seed
}

func newCache() cache {
	return cache{
		entries: make([]cacheEntry, minCacheEntries),
		salt:    cacheKey{rand.Uint64(), rand.Uint64()},
		seed:    maphash.MakeSeed(),
	}
}

// packedMasks[n] keeps the first n of 16 bytes.
var packedMasks = func() (masks [maxPackedBytes + 1]cacheKey) {
	for n := range masks {
		masks[n] = cacheKey{1<<(8*min(n, 8)) - 1, 1<<(8*max(n-8, 0)) - 1}
	}
	return masks
}()

// packKey returns the key of text[:n]. It reads 16 bytes whatever n is, because
// a branch on a word's length cannot be predicted.
func packKey(text string, n int) cacheKey {
	mask := packedMasks[n]
	return cacheKey{load64(text) & mask.low, load64(text[8:])&mask.high | uint64(n)<<56}
}

func load64(s string) uint64 {
	_ = s[7]
	return uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
		uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
}

func (c *cache) keyOf(piece string) cacheKey {
	if len(piece) > maxPackedBytes {
		return cacheKey{maphash.String(c.seed, piece), 0xff<<56 | uint64(len(piece))}
	}
	var padded [16]byte
	copy(padded[:], piece)
	return packKey(string(padded[:]), len(piece))
}

// entry returns the key's entry, or the free one where it would go.
func (c *cache) entry(key cacheKey) *cacheEntry {
	high, low := bits.Mul64(key.low^c.salt.low, key.high^c.salt.high)
	for i := high ^ low; ; i++ {
		if e := &c.entries[i&uint64(len(c.entries)-1)]; e.key == key || e.count == 0 {
			return e
		}
	}
}

// get returns nil if piece is not cached. The result is valid until the next put.
func (c *cache) get(key cacheKey, piece string) []int32 {
	e := c.entry(key)
	switch {
	case e.count == 0:
		return nil
	case len(piece) <= maxPackedBytes && e.count <= inlineIDs:
		return e.ids[:e.count]
	case len(piece) > maxPackedBytes && string(c.spilledText[e.ids[1]:][:len(piece)]) != piece:
		return nil
	}
	return c.spilledIDs[e.ids[0]:][:e.count]
}

func (c *cache) put(key cacheKey, piece string, ids []int32) {
	c.makeRoom(len(piece))
	c.used++
	e := c.entry(key)
	e.key, e.count = key, int32(len(ids))
	if len(piece) <= maxPackedBytes && len(ids) <= inlineIDs {
		copy(e.ids[:], ids)
		return
	}
	e.ids[0], e.ids[1] = int32(len(c.spilledIDs)), int32(len(c.spilledText))
	c.spilledIDs = append(c.spilledIDs, ids...)
	if len(piece) > maxPackedBytes {
		c.spilledText = append(c.spilledText, piece...)
	}
}

func (c *cache) makeRoom(pieceBytes int) {
	crowded := 8*c.used >= 5*len(c.entries)
	if crowded && len(c.entries) < maxCacheEntries {
		old := c.entries
		c.entries = make([]cacheEntry, 4*len(old))
		for _, e := range old {
			if e.count != 0 {
				*c.entry(e.key) = e
			}
		}
		crowded = false
	}
	if crowded || len(c.spilledIDs)+pieceBytes > maxSpilledIDs || len(c.spilledText)+pieceBytes > maxSpilledBytes {
		clear(c.entries)
		c.used, c.spilledIDs, c.spilledText = 0, c.spilledIDs[:0], c.spilledText[:0]
	}
}
