package aggregate

import (
	"cmp"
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
	var err error
	if s.file == nil {
		s.file, err = store.ScratchFile()
	}
	raw := make([]byte, 0, size+24*len(columns))
	for _, column := range columns {
		column.EachRaw(func(part []byte) { raw = append(raw, part...) })
	}
	if err == nil {
		_, err = s.file.WriteAt(raw, s.end)
	}
	s.end += int64(len(raw))
	return Chunk{rows: columns[0].Len, offset: s.end - int64(len(raw)), size: int64(len(raw))}, errs.At(err, "spilling groups")
}

// Get returns a chunk's columns, whose values must not be changed.
func (s *Spill) Get(c Chunk, types []*array.Type) ([]*array.Array, error) {
	if c.columns != nil {
		return c.columns, nil
	}
	raw, columns := make([]byte, c.size), array.NewAll(types)
	_, err := s.file.ReadAt(raw, c.offset)
	for _, column := range columns {
		rest, rawErr := column.SetRaw(raw, c.rows)
		raw, err = rest, cmp.Or(err, rawErr)
	}
	return columns, errs.At(err, "reading spilled groups")
}

// Each hands visit the columns of chunks.
func (s *Spill) Each(chunks []Chunk, types []*array.Type, visit func([]*array.Array) error) error {
	for _, chunk := range chunks {
		columns, err := s.Get(chunk, types)
		if err == nil {
			err = visit(columns)
		}
		if err != nil {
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
