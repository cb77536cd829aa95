package ranks

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"unsafe"
)

type outcome int64

const (
	working outcome = iota
	finished
	failed
	interrupted
)

func outcomeOf(err error) outcome {
	if errors.Is(err, context.Canceled) {
		return interrupted
	}
	return failed
}

// A header opens every exchange. As all are alike, a rank that fails can answer whichever
// one the others are waiting in.
type header struct {
	outcome outcome
	length  int64 // of the bytes that follow
	value   float64
}

func bytesOf(headers []header) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&headers[0])), len(headers)*int(unsafe.Sizeof(header{})))
}

// Share returns each rank's data, once all have given theirs.
func (j *Job) Share(data []byte) ([][]byte, error) {
	if j.link == nil {
		return [][]byte{data}, nil
	}
	if j.failure != nil {
		return nil, j.failure
	}
	j.link.meet(0)
	return j.exchange(header{}, data)
}

// Broadcast replaces data with rank 0's, which is as long.
func (j *Job) Broadcast(data []byte) error {
	all, err := j.Share(data)
	if err == nil {
		copy(data, all[0])
	}
	return err
}

// Sum returns the sum of the ranks' values, the same to the bit on each.
func (j *Job) Sum(value float64) (float64, error) {
	if j.link == nil || j.failure != nil {
		return value, j.failure
	}
	j.link.meet(0)
	_, err := j.exchange(header{value: value}, nil)
	sum := 0.0
	for _, h := range j.headers {
		sum += h.value
	}
	return sum, err
}

func (j *Job) exchange(mine header, data []byte) ([][]byte, error) {
	mine.length = int64(len(data))
	j.link.gather(bytesOf([]header{mine}), bytesOf(j.headers))
	longest := 0
	for _, h := range j.headers {
		longest = max(longest, int(h.length))
	}
	all, parts := make([]byte, longest*j.size), make([][]byte, j.size)
	if longest > 0 {
		j.link.gather(slices.Concat(data, make([]byte, longest-len(data))), all)
	}
	for rank, h := range j.headers {
		parts[rank] = all[rank*longest:][:h.length]
	}
	if j.failure = j.firstFailure(parts); j.failure != nil {
		return nil, j.failure
	}
	return parts, nil
}

func (j *Job) firstFailure(messages [][]byte) error {
	first := func(o outcome) int {
		return slices.IndexFunc(j.headers, func(h header) bool { return h.outcome == o })
	}
	if rank := first(failed); rank >= 0 {
		differs := func(message []byte) bool { return !bytes.Equal(message, messages[rank]) }
		return &rankFailure{rank, errors.New(string(messages[rank])), !slices.ContainsFunc(messages, differs)}
	}
	if first(interrupted) >= 0 {
		return context.Canceled
	}
	if rank := first(finished); rank >= 0 && first(working) >= 0 {
		return &rankFailure{rank: rank, cause: errors.New("it finished before the others; give every rank the same command and folder")}
	}
	return nil
}
