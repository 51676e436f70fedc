package view

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/zeebo/xxh3"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/userio/export"
)

// Handoff is an Arrow IPC stream in which a task passes one view's state on to the commit.
// It has the columns of the state, and no record batch has rows of two states.
type Handoff struct {
	// View stands for the definition and its columns.
	View string `json:"view"`
	// Path is relative to the table.
	Path  string `json:"path"`
	Bytes int64  `json:"bytes"`
	// Digest is the XXH3 of the file.
	Digest uint64    `json:"digest,string"`
	States []summary `json:"states"`
}

func (v *View) writeHandoff(ctx context.Context, h *held, path string) (Handoff, error) {
	handoff := Handoff{View: v.key, Path: path}
	rows := export.Rows{Types: h.types}
	for _, t := range h.types {
		rows.Names = append(rows.Names, t.Name())
	}
	rows.Each = func(visit func([]*array.Array) error) error {
		for _, id := range slices.Sorted(maps.Keys(h.pieces)) {
			handoff.States = append(handoff.States, h.pieces[id].summary)
			if err := h.each(h.pieces[id], visit); err != nil {
				return err
			}
		}
		return nil
	}
	draft, err := v.source.Store.Create(ctx, v.source.Path(path), store.Exclusive)
	if err != nil {
		return handoff, err
	}
	defer draft.Abort()
	digest := &countingDigest{}
	if err := (export.Options{Format: "arrows"}).Write(io.MultiWriter(draft, digest), rows); err != nil {
		return handoff, err
	}
	handoff.Bytes, handoff.Digest = digest.bytes, digest.Sum64()
	return handoff, draft.Commit()
}

type countingDigest struct {
	xxh3.Hasher
	bytes int64
}

func (d *countingDigest) Write(data []byte) (int, error) {
	d.bytes += int64(len(data))
	return d.Hasher.Write(data)
}

// takeHandoffs passes over those that cannot be read, since their state can be computed again.
func (v *View) takeHandoffs(ctx context.Context, h *held, all []Handoff, warn func(string)) {
	failures := make([]error, len(all))
	_ = parallel.Do(ctx, parallel.IOConcurrency, len(all), func(_, i int) error {
		if all[i].View == v.key {
			failures[i] = errs.At(v.takeHandoff(ctx, h, all[i]), "%s", v.source.Path(all[i].Path))
		}
		return nil
	})
	if err := cmp.Or(failures...); err != nil && ctx.Err() == nil {
		warn(fmt.Sprintf("view %q: some state is computed again: %v", v.Name, err))
	}
}

func (v *View) takeHandoff(ctx context.Context, h *held, handoff Handoff) error {
	opened, err := v.source.Store.Open(ctx, v.source.Path(handoff.Path))
	if err != nil {
		return err
	}
	defer opened.Close()
	// Nothing is parsed before the digest is known to be right. A small file is read only once for that.
	const small = 1 << 20
	var file store.File = opened
	if opened.Size() <= small {
		whole := store.Bytes{Location: opened.Name(), Data: make([]byte, opened.Size())}
		if err := opened.ReadRange(ctx, whole.Data, 0); err != nil {
			return err
		}
		file = whole
	}
	digest := xxh3.New()
	if err := store.Copy(ctx, digest, file); err != nil {
		return err
	}
	if digest.Sum64() != handoff.Digest {
		return errs.Corrupt("it is damaged")
	}
	reader, err := ipc.NewReader(bufio.NewReaderSize(&sequential{ctx: ctx, file: file}, int(min(file.Size(), small))))
	if err != nil {
		return err
	}
	defer reader.Release()
	for _, state := range handoff.States {
		if err := h.readState(reader, state); err != nil {
			return err
		}
	}
	return nil
}

// readState takes the record batches of one state from a handoff.
func (h *held) readState(reader *ipc.Reader, state summary) error {
	b := &builder{held: h}
	for b.sum.rows < state.Rows && reader.Next() {
		record := reader.RecordBatch()
		columns := array.NewAll(h.types)
		for i, column := range columns {
			if int(record.NumCols()) != len(columns) || record.Column(i).DataType().ID() != column.Arrow.ID() {
				return errs.Corrupt("it has other columns than the view's state")
			}
			column.AppendArrow(record.Column(i), 0, int(record.NumRows()))
		}
		if err := b.add(columns); err != nil {
			return err
		}
	}
	if err := reader.Err(); err != nil {
		return err
	}
	if b.summary(state.ID) != state {
		return errs.Corrupt("it does not have state %.40s", state.ID)
	}
	b.end(state.ID)
	return nil
}

type sequential struct {
	ctx    context.Context
	file   store.File
	offset int64
}

func (s *sequential) Read(dst []byte) (int, error) {
	dst = dst[:min(int64(len(dst)), s.file.Size()-s.offset)]
	if len(dst) == 0 {
		return 0, io.EOF
	}
	if err := s.file.ReadRange(s.ctx, dst, s.offset); err != nil {
		return 0, err
	}
	s.offset += int64(len(dst))
	return len(dst), nil
}
