package recluster

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
)

// payloadMemory is for the windows of one thread.
func (s share) payloadMemory() mem.Budget { return s.memory.For(mem.PayloadWindows).Split(s.threads) }

// takePayloadReader reuses those that the task has, of which there is at most one for each thread.
func (t *writeTask) takePayloadReader() *table.PayloadReader {
	select {
	case reader := <-t.payloadReaders:
		return reader
	default:
		return t.read.NewPayloadReader(t.share.payloadMemory())
	}
}

func (t *writeTask) returnPayloadReader(reader *table.PayloadReader) {
	select {
	case t.payloadReaders <- reader:
	default:
	}
}

// checkPayloads reads back those that were copied. It finds them as a reader would.
func (t *writeTask) checkPayloads(ctx context.Context, d *destination) error {
	if d.blobs == nil {
		return nil
	}
	columns, err := t.read.BlobColumns()
	if err != nil {
		return err
	}
	fragment := t.state.fragment(d.stored, d.rows)
	for _, column := range columns {
		want := d.blobs.copies[column.Field.Field.Id]
		if want == nil {
			continue // no source has data for it
		}
		var found copiedBlobs
		scan := table.BlobScan{BlobColumn: column, Fragment: fragment}
		err := t.read.EachBlobs(ctx, scan, func(file *pb.DataFile, blobs []lancefile.Blob) error {
			return t.hashCopied(ctx, d, file, blobs, &found)
		})
		if err != nil {
			return err
		}
		if found != *want {
			return errs.Corrupt("the blobs of field %q, read back from %s and its sidecars, differ from the sources",
				column.Field.Name(), t.run.Locate(d.stored))
		}
	}
	return nil
}

func (t *writeTask) hashCopied(
	ctx context.Context, d *destination, file *pb.DataFile, blobs []lancefile.Blob, sum *copiedBlobs,
) error {
	var payloads []table.Payload
	var places []uint64
	for _, blob := range blobs {
		inSidecar := blob.Kind == lancefile.PackedBlob || blob.Kind == lancefile.DedicatedBlob
		if blob.Kind == lancefile.InlineBlob || inSidecar && d.blobs.isCopy[blob.ID] {
			payload, err := t.read.Locate(file, blob)
			if err != nil {
				return err
			}
			payloads = append(payloads, payload)
			places = append(places, sum.blobs)
		}
		sum.blobs++
	}

	each := len(payloads)/t.share.threads + 1
	shares := slices.Collect(slices.Chunk(payloads, each))
	var checksum atomic.Uint64
	err := parallel.Do(ctx, t.share.threads, len(shares), func(_, i int) error {
		reader := t.takePayloadReader()
		defer t.returnPayloadReader(reader)
		hashes, err := reader.Hash(ctx, shares[i])
		for k, hash := range hashes {
			checksum.Add(array.HashAt(hash, places[i*each+k]))
		}
		return err
	})
	sum.checksum += checksum.Load()
	return err
}
