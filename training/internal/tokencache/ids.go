package tokencache

import "encoding/binary"

// IDs is a run of token ids, little-endian and of 2 or 4 bytes each.
type IDs struct {
	data  []byte
	width int
}

// Pack copies ids.
func Pack(ids []int32) IDs { return IDs{appendIDs(nil, ids, 4), 4} }

func widthFor(vocabularySize int) int {
	if vocabularySize <= 1<<16 {
		return 2
	}
	return 4
}

func appendIDs(data []byte, ids []int32, width int) []byte {
	for _, id := range ids {
		if width == 2 {
			data = binary.LittleEndian.AppendUint16(data, uint16(id))
		} else {
			data = binary.LittleEndian.AppendUint32(data, uint32(id))
		}
	}
	return data
}

// Len is the number of ids.
func (s IDs) Len() int { return len(s.data) / s.width }

// Read fills ids with those from the one numbered first on.
func (s IDs) Read(ids []int32, first int) {
	data := s.data[first*s.width : (first+len(ids))*s.width]
	for i := range ids {
		if s.width == 2 {
			ids[i] = int32(binary.LittleEndian.Uint16(data[2*i:]))
		} else {
			ids[i] = int32(binary.LittleEndian.Uint32(data[4*i:]))
		}
	}
}
