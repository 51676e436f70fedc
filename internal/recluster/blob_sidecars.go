package recluster

import (
	"context"
	"io"
	"path"
	"strconv"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// A sidecar belongs to one data file, and stock cleanup deletes it with that file. So a destination gets its own:
// new packs, and a link to or a copy of each dedicated one.

// sidecar is one that is being written.
type sidecar struct {
	id     uint32
	stored engine.File
	draft  store.Draft
}

func (m *blobMover) copyPacked(ctx context.Context, which []int) (err error) {
	limit := packBytes(m.field)
	for len(which) > 0 {
		if m.pack == nil {
			m.pack, err = m.startSidecar(ctx)
			if err != nil {
				return err
			}
		}
		fitting := m.placeInPack(which, limit)
		if err := m.stream(ctx, m.run.Quota.Writer(m.pack.draft), which[:fitting]); err != nil {
			return err
		}
		which = which[fitting:]
		if len(which) == 0 {
			break
		}
		if err := m.endPack(); err != nil {
			return err
		}
	}
	return nil
}

// packBytes is the size that a field's packs keep to.
func packBytes(field *array.Type) int64 {
	const usual = 1 << 30
	asked, err := strconv.ParseInt(field.Setting("lance-encoding:blob-pack-file-size-threshold"), 10, 64)
	if err != nil || asked <= 0 {
		return usual
	}
	return asked
}

// placeInPack returns how many of some blobs the open pack takes. An empty one takes any.
func (m *blobMover) placeInPack(which []int, limit int64) int {
	used := &m.pack.stored.Bytes
	for k, i := range which {
		size := m.sources[i].Size
		if *used > 0 && size > limit-*used {
			return k
		}
		m.blobs[i].ID = m.pack.id
		m.blobs[i].Position = uint64(*used)
		*used += size
	}
	return len(which)
}

func (m *blobMover) endPack() error {
	if m.pack == nil {
		return nil
	}
	if err := m.commitSidecar(m.pack); err != nil {
		return err
	}
	m.to.blobs.addSized(m.pack.stored.Bytes)
	m.pack = nil
	return nil
}

// shareDedicated links the sidecars, or has the service copy them. It streams those for which neither works.
func (m *blobMover) shareDedicated(ctx context.Context, which []int) error {
	if len(which) == 0 {
		return nil
	}
	folder := m.run.Locate(engine.File{Path: path.Dir(m.sidecarPath(0))})
	if store.IsRemote(folder) {
		return m.copyInBucket(ctx, which)
	}
	for _, i := range which {
		if err := m.link(ctx, i); err != nil {
			return err
		}
	}
	return store.SyncLinks(folder)
}

// nameDedicated gives a blob a sidecar of its own, which is not there yet.
func (m *blobMover) nameDedicated(i int) engine.File {
	m.blobs[i].ID = m.to.blobs.newID()
	return engine.File{Path: m.sidecarPath(m.blobs[i].ID), Bytes: m.sources[i].Size}
}

func (m *blobMover) link(ctx context.Context, i int) error {
	stored := m.nameDedicated(i)
	linked, err := store.Link(m.read.Store, m.sources[i].Path, m.run.Locate(stored), stored.Bytes)
	if err != nil {
		return err
	}
	if !linked {
		return m.streamDedicated(ctx, i)
	}
	m.to.blobs.addLink(stored)
	return nil
}

// copyInBucket hashes the sources of the service's copies, so that those are read back like any other.
func (m *blobMover) copyInBucket(ctx context.Context, which []int) error {
	isCopied := make([]bool, len(which))
	err := parallel.Do(ctx, parallel.IOConcurrency, len(which), func(_, k int) (err error) {
		isCopied[k], err = m.askForCopy(ctx, which[k])
		return err
	})
	if err != nil {
		return err
	}
	var copied []int
	for k, i := range which {
		m.to.blobs.addSized(m.sources[i].Size)
		if isCopied[k] {
			copied = append(copied, i)
		} else if err := m.streamDedicated(ctx, i); err != nil {
			return err
		}
	}
	return m.stream(ctx, io.Discard, copied)
}

func (m *blobMover) askForCopy(ctx context.Context, i int) (bool, error) {
	stored := m.nameDedicated(i)
	if err := m.run.Quota.Take(stored.Bytes); err != nil {
		return false, err
	}
	copied, err := store.CopyInBucket(ctx, m.read.Store, m.sources[i].Path, m.run.Locate(stored), stored.Bytes)
	if !copied {
		m.run.Quota.GiveBack(stored.Bytes)
		return false, err
	}
	m.to.blobs.addCopy(m.blobs[i].ID, stored)
	return true, nil
}

// streamDedicated takes a new id, since a copy that the service reported as failed may yet have landed.
func (m *blobMover) streamDedicated(ctx context.Context, i int) error {
	s, err := m.startSidecar(ctx)
	if err != nil {
		return err
	}
	defer s.draft.Abort()
	m.blobs[i].ID = s.id
	s.stored.Bytes = m.sources[i].Size
	if err := m.stream(ctx, m.run.Quota.Writer(s.draft), []int{i}); err != nil {
		return err
	}
	return m.commitSidecar(s)
}

func (m *blobMover) sidecarPath(id uint32) string {
	return path.Join(m.state.dataFolder(), table.SidecarPath(m.to.stored.Path, id))
}

func (m *blobMover) startSidecar(ctx context.Context) (*sidecar, error) {
	id := m.to.blobs.newID()
	stored := engine.File{Path: m.sidecarPath(id)}
	draft, err := m.read.Store.Create(ctx, m.run.Locate(stored), store.Exclusive)
	if err != nil {
		return nil, err
	}
	return &sidecar{id, stored, draft}, nil
}

func (m *blobMover) commitSidecar(s *sidecar) error {
	// It is noted first, so that a commit that lands but reports failure leaves no litter.
	m.to.blobs.addCopy(s.id, s.stored)
	return s.draft.Commit()
}

// newID counts from 1, as stock Lance does.
func (b *destinationBlobs) newID() uint32 {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastID++
	return b.lastID
}

func (b *destinationBlobs) addLink(stored engine.File) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sidecars = append(b.sidecars, stored)
}

func (b *destinationBlobs) addCopy(id uint32, stored engine.File) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sidecars = append(b.sidecars, stored)
	b.isCopy[id] = true
	b.copiedBytes += stored.Bytes
}

func (b *destinationBlobs) addSized(bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sized += bytes
}
