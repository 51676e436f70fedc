package aggregate

import (
	"os"
	"sync"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
)

// Spill keeps chunks of columns: in memory up to a budget, and then in a temporary file
// without a name. Goroutines may share one.
type Spill struct {
	Memory mem.Budget

	mu        sync.Mutex
	held, end int64
	file      *os.File
}

// Chunk is what a Spill was given at once.
type Chunk struct {
	columns      []*array.Array
	rows         int
	offset, size int64
}

// Put takes columns that nothing changes afterwards.
func (s *Spill) Put(columns []*array.Array) (Chunk, error) {
	size := 0
	for _, column := range columns {
		size += column.Size()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Memory.Fits(s.held + int64(size)) {
		s.held += int64(size)
		return Chunk{columns: columns}, nil
	}
	if s.file == nil {
		file, err := store.ScratchFile()
		if err != nil {
			return Chunk{}, errs.At(err, "spilling groups")
		}
		s.file = file
	}
	raw := make([]byte, 0, size+24*len(columns))
	for _, column := range columns {
		column.EachRaw(func(part []byte) { raw = append(raw, part...) })
	}
	if _, err := s.file.WriteAt(raw, s.end); err != nil {
		return Chunk{}, errs.At(err, "spilling groups")
	}
	chunk := Chunk{rows: columns[0].Len, offset: s.end, size: int64(len(raw))}
	s.end += chunk.size
	return chunk, nil
}

// Get returns a chunk's columns, whose values must not be changed.
func (s *Spill) Get(c Chunk, types []*array.Type) ([]*array.Array, error) {
	if c.columns != nil {
		return c.columns, nil
	}
	raw := make([]byte, c.size)
	_, err := s.file.ReadAt(raw, c.offset)
	if err != nil {
		return nil, errs.At(err, "reading spilled groups")
	}
	columns := array.NewAll(types)
	for _, column := range columns {
		if raw, err = column.SetRaw(raw, c.rows); err != nil {
			return nil, errs.At(err, "reading spilled groups")
		}
	}
	return columns, nil
}

// Each hands visit the columns of chunks.
func (s *Spill) Each(chunks []Chunk, types []*array.Type, visit func([]*array.Array) error) error {
	for _, chunk := range chunks {
		columns, err := s.Get(chunk, types)
		if err != nil {
			return err
		}
		if err := visit(columns); err != nil {
			return err
		}
	}
	return nil
}

// Close frees the file.
func (s *Spill) Close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}
