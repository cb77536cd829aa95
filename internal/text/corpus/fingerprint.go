package corpus

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash"
)

// A fingerprint hashes each document after its length. That is not known ahead for
// a long one, which therefore goes in parts that are marked as continued.
type fingerprint struct {
	hash hash.Hash
	part []byte
	open bool
}

func newFingerprint() *fingerprint { return &fingerprint{hash: sha256.New()} }

func (f *fingerprint) add(text string, first bool) {
	const partBytes, continued = 16 << 20, 1 << 63
	if first && f.open {
		f.flush(0)
	}
	for len(f.part)+len(text) > partBytes {
		room := partBytes - len(f.part)
		f.part, text = append(f.part, text[:room]...), text[room:]
		f.flush(continued)
	}
	f.part, f.open = append(f.part, text...), true
}

func (f *fingerprint) flush(mark uint64) {
	f.hash.Write(binary.LittleEndian.AppendUint64(nil, mark|uint64(len(f.part))))
	f.hash.Write(f.part)
	f.part = f.part[:0]
}

func (f *fingerprint) finish() string {
	f.flush(0)
	return hex.EncodeToString(f.hash.Sum(nil))
}
