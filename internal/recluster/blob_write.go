package recluster

import (
	"context"
	"io"
	"sync"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// Only the descriptors of blobs are sorted and spilled. When a page of them is about to be written, their payloads
// go straight from the sources to the destination, and the descriptors are changed to say so.

// destinationBlobs is what a destination has of blobs. Lanes share it.
type destinationBlobs struct {
	// move is moveBlobs with the task's context, which the writers of pages do not have.
	move func(column int, page *array.Array) error
	// origin returns the fragment that a descriptor was read from.
	origin func(fragment uint32) *pb.DataFragment
	// rows has, for each column, where its next page starts among the rows of the label.
	rows []int64
	// copies are by field id.
	copies map[int32]*copiedBlobs

	mu       sync.Mutex
	lastID   uint32
	sidecars []engine.File
	// isCopy has the ids of the sidecars that are not links, and copiedBytes their size.
	isCopy      map[uint32]bool
	copiedBytes int64
	// sized is what counts towards a target size. It leaves out a copy that stands in for a link, as planning does.
	sized int64
}

// copiedBlobs is the checksum of the payloads of one field that were copied.
// The place of each is its number among the field's blobs.
type copiedBlobs struct{ blobs, checksum uint64 }

// startBlobs returns nil for a group without any.
func (t *writeTask) startBlobs(ctx context.Context, d *destination) *destinationBlobs {
	fields := lancefile.BlobFields(t.state.columns...)
	if len(fields) == 0 {
		return nil
	}
	b := &destinationBlobs{origin: t.read.Fragment, copies: map[int32]*copiedBlobs{}, isCopy: map[uint32]bool{}}
	b.move = func(column int, page *array.Array) error {
		return errs.At(t.moveBlobs(ctx, d, column, page), "column %q", page.Name())
	}
	if d.whole != nil {
		fragment := t.state.fragment(d.whole.stored, d.whole.rows)
		b.origin = func(uint32) *pb.DataFragment { return fragment }
	}
	for range t.state.columns {
		b.rows = append(b.rows, d.first)
	}
	for _, field := range fields {
		b.copies[field.Field.Id] = &copiedBlobs{}
	}
	t.blobs = append(t.blobs, b)
	return b
}

// moveBlobs also notes how the column's checksum changes. What is read back then matches that of the sources
// only if the page had the right descriptors, and the file has their replacements.
func (t *writeTask) moveBlobs(ctx context.Context, d *destination, column int, page *array.Array) error {
	if page.Len == 0 || !lancefile.HasBlobs(page.Type) {
		return nil
	}
	places := newPlacer(t.parts, d.label)
	first := d.blobs.rows[column]
	d.blobs.rows[column] += int64(page.Len)
	if d.blobs.rows[column] > d.first+d.rows {
		return errs.Corrupt("label %d has more rows than the row map gives it", d.label)
	}
	before := places.checksum(page.Hashes(nil), first)
	reader := t.takePayloadReader()
	defer t.returnPayloadReader(reader)
	for _, values := range lancefile.BlobArrays(page) {
		m := &blobMover{writeTask: t, to: d, field: values.Type, payloads: reader}
		if err := m.moveAll(ctx, values); err != nil {
			return err
		}
	}
	t.blobChanges[column] += places.checksum(page.Hashes(nil), first) - before
	return nil
}

// blobMover moves the blobs of one field in one page.
type blobMover struct {
	*writeTask
	to       *destination
	field    *array.Type
	payloads *table.PayloadReader
	// pack is nil unless one is being written. It ends with the page, so a lane has at most one open.
	pack *sidecar

	// blobs are those in hand, and sources has where each lies that is to be copied or linked.
	blobs   []lancefile.Blob
	sources []table.Payload
}

func (m *blobMover) moveAll(ctx context.Context, values *array.Array) error {
	defer func() {
		if m.pack != nil {
			m.pack.draft.Abort()
		}
	}()
	err := lancefile.ReplaceBlobs(values, func(blobs []lancefile.Blob) error { return m.move(ctx, blobs) })
	if err != nil {
		return err
	}
	return m.endPack()
}

// move replaces some descriptors by those of the destination.
func (m *blobMover) move(ctx context.Context, blobs []lancefile.Blob) error {
	m.blobs = blobs
	m.sources = make([]table.Payload, len(blobs))
	byKind := map[lancefile.BlobKind][]int{}
	for i := range blobs {
		if err := m.route(i); err != nil {
			return err
		}
		byKind[blobs[i].Kind] = append(byKind[blobs[i].Kind], i)
	}
	if err := m.copyInline(ctx, byKind[lancefile.InlineBlob]); err != nil {
		return err
	}
	if err := m.copyPacked(ctx, byKind[lancefile.PackedBlob]); err != nil {
		return err
	}
	if err := m.shareDedicated(ctx, byKind[lancefile.DedicatedBlob]); err != nil {
		return err
	}
	m.to.blobs.copies[m.field.Field.Id].blobs += uint64(len(blobs))
	return nil
}

// route gives a blob the kind that it has in the destination. That is all for one whose payload stays where it is.
func (m *blobMover) route(i int) (err error) {
	blob := &m.blobs[i]
	file := table.BlobFile(m.to.blobs.origin(blob.Fragment), m.field)
	if file == nil {
		return errs.Corrupt("a blob is said to come from fragment %d, which has none", blob.Fragment)
	}
	blob.Fragment = 0
	if blob.Kind == lancefile.ExternalBlob {
		return nil
	}
	m.sources[i], err = m.read.Locate(file, *blob)
	if err != nil {
		return err
	}
	isManaged := blob.Kind >= lancefile.ManagedBlob
	if blob.Kind == lancefile.InlineBlob || !isManaged && !m.adoptsSidecars() {
		return nil
	}
	managed, err := m.read.AsManaged(file, *blob)
	if err != nil {
		return err
	}
	// A data file in a base has no way to refer to the table's root.
	if managed.Kind == lancefile.ManagedBaseBlob || m.state.Base == nil {
		*blob = managed
	} else if isManaged {
		*blob = lancefile.Blob{Kind: lancefile.PackedBlob, Size: blob.Size}
	}
	return nil
}

// adoptsSidecars reports whether they stay where they are. Those of a file that is being cut are deleted with it.
func (m *blobMover) adoptsSidecars() bool { return m.read.AdoptsSidecars() && m.to.whole == nil }

// stream writes some payloads end to end, and adds them to the field's checksum.
func (m *blobMover) stream(ctx context.Context, out io.Writer, which []int) error {
	payloads := make([]table.Payload, len(which))
	for k, i := range which {
		payloads[k] = m.sources[i]
	}
	hashes, err := m.payloads.Copy(ctx, out, payloads)
	if err != nil {
		return err
	}
	copied := m.to.blobs.copies[m.field.Field.Id]
	for k, i := range which {
		copied.checksum += array.HashAt(hashes[k], copied.blobs+uint64(i))
	}
	return nil
}

func (m *blobMover) copyInline(ctx context.Context, which []int) error {
	if len(which) == 0 {
		return nil
	}
	position, err := m.to.file.WritePayloads(func(out io.Writer) error { return m.stream(ctx, out, which) })
	if err != nil {
		return err
	}
	for _, i := range which {
		blob := &m.blobs[i]
		switch {
		case blob.Size > 0:
			blob.Position = uint64(position)
		case blob.Position > 0:
			// Some writers and readers mean a null by no bytes at position 0, so an empty blob stays on its side.
			blob.Position = uint64(max(position, 1))
		}
		position += int64(blob.Size)
	}
	return nil
}
