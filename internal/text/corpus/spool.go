package corpus

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
)

// A spool is a temporary copy of what can be read only once, or only in order.
type spool struct {
	file  *os.File
	size  int64
	named bool // it still has to be deleted
}

func newSpool(ctx context.Context, from io.Reader) (*spool, error) {
	file, err := os.CreateTemp("", "minigpt-")
	if err != nil {
		return nil, noRoomToSpool(err)
	}
	// With no name it cannot outlive the process. Windows refuses that.
	s := &spool{file: file, named: os.Remove(file.Name()) != nil}
	if s.size, err = io.Copy(s, readerFunc(func(p []byte) (int, error) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		return from.Read(p)
	})); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *spool) Write(p []byte) (int, error) {
	n, err := s.file.Write(p)
	if err != nil {
		err = noRoomToSpool(err)
	}
	return n, err
}

func noRoomToSpool(err error) error {
	return fmt.Errorf("it needs a temporary copy (%s); set TMPDIR to a folder with room", err.Error())
}

func (s *spool) close() {
	_ = s.file.Close()
	if s.named {
		_ = os.Remove(s.file.Name())
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (t *Text) savePipe(ctx context.Context, path string) error {
	if t.pipes[path] != nil {
		return nil
	}
	// Opening and reading may both wait for ever.
	type result struct {
		copied *spool
		err    error
	}
	done := make(chan result)
	go func() {
		copied, err := t.copyPipe(ctx, path)
		select {
		case done <- result{copied, err}:
		case <-ctx.Done():
			if copied != nil {
				copied.close()
			}
		}
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case r := <-done:
		if r.err != nil {
			return cannotRead(path, r.err)
		}
		t.pipes[path] = r.copied
		t.StoredBytes += r.copied.size
		return nil
	}
}

func (t *Text) copyPipe(ctx context.Context, path string) (*spool, error) {
	pipe, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer pipe.Close()
	source := bufio.NewReaderSize(pipe, sniffBytes)
	// A device may give binary data for ever.
	if head, _ := source.Peek(sniffBytes); packingOf(head) == "" && !isParquet(path, head) {
		if err := t.checkText(path, head); err != nil {
			return nil, err
		}
	}
	return newSpool(ctx, source)
}
