package commit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/store"
)

// newFiles lists what the draft names and its head does not, apart from pending files.
func (d *Draft) newFiles(written bool) ([]table.StoredFile, error) {
	// Row maps count as new: they are few, and a commit is worthless without them.
	old, oldErr := d.Before.Files(&table.History{})
	after := *d.After
	if !written {
		after.Indices = nil
	}
	files, err := after.Files(d.History)
	files = append(files, d.ownMaps...)
	if written {
		files = append(files, d.alsoNeeded()...)
	}
	known := map[string]bool{}
	for _, file := range old {
		known[file.Path] = true
	}
	for path := range d.pending {
		known[path] = true
	}
	return slices.DeleteFunc(files, func(file table.StoredFile) bool { return known[file.Path] }), cmp.Or(oldErr, err)
}

// checkFiles runs on every attempt, since a cleanup may take files that no version names yet.
func (l *loop) checkFiles(ctx context.Context, d *Draft) error {
	files, err := d.newFiles(!l.Unwritten)
	if err == nil {
		err = l.checkNotDoomed(ctx, files)
	}
	if err != nil {
		return err
	}
	err = parallel.Do(ctx, parallel.IOConcurrency, len(files), func(_, i int) error {
		if err := files[i].CheckSize(ctx, d.After.Store); err != nil || l.checked[files[i].Path] {
			return err
		}
		return files[i].CheckFooter(ctx, d.After.Store)
	})
	for _, file := range files {
		l.checked[file.Path] = true
	}
	return errs.At(err, "cannot commit to %s", d.After.Root)
}

// checkNotDoomed must come before the look at the files: a cleanup takes its notice down after it has deleted them.
func (l *loop) checkNotDoomed(ctx context.Context, files []table.StoredFile) error {
	notices, err := pin.Leases(ctx, l.head.Table, pin.ForCleanup)
	doomed := map[string]bool{}
	for _, notice := range notices {
		for i := 0; !notice.Expired() && i < len(notice.Doomed); i++ {
			doomed[l.head.Path(notice.Doomed[i])] = true
		}
	}
	for i := 0; len(doomed) > 0 && i < len(files); i++ {
		// A notice lists a data file as data/NAME, in whichever base it lies.
		if doomed[files[i].Path] || files[i].Data != nil && doomed[l.head.Path(table.DataDir, files[i].Data.Path)] {
			return errs.Conflict("remap cleanup is deleting %s, which no running job had claimed", files[i].Path)
		}
	}
	for path := range l.written {
		if doomed[path] {
			return errs.Conflict("remap cleanup is deleting %s, since the commit's lease had expired", path)
		}
	}
	return err
}

// write makes the files durable and then the manifest. It returns neither
// result if another writer took the version.
func (l *loop) write(ctx context.Context, d *Draft) (landed bool, err error) {
	if err := l.stage(ctx); err != nil {
		return false, err
	}
	encoded, err := l.stamp(d)
	if err != nil {
		return false, err
	}
	err = l.writePending(ctx, d)
	if err == nil {
		err = ctx.Err()
	}
	// From here on, an interrupt would only leave the outcome in doubt.
	ctx = context.WithoutCancel(ctx)
	if err == nil {
		landed, err = l.createManifest(ctx, d, encoded)
	}
	l.removeWritten(ctx, d.pending)
	return landed, err
}

func (l *loop) writePending(ctx context.Context, d *Draft) error {
	s, paths := l.head.Store, slices.Collect(maps.Keys(d.pending))
	err := parallel.Do(ctx, parallel.IOConcurrency, len(paths), func(_, i int) error {
		if l.written[paths[i]] {
			if there, err := store.Exists(ctx, s, paths[i]); there || err != nil {
				return err
			}
		}
		err := store.WriteAll(ctx, s, paths[i], store.Exclusive, d.pending[paths[i]])
		if err == nil {
			store.Remember(s, paths[i], d.pending[paths[i]])
		}
		return err
	})
	for _, path := range paths {
		l.written[path] = true
	}
	return err
}

// removeWritten deletes what attempts that were lost have written, apart from some files.
func (l *loop) removeWritten(ctx context.Context, keep map[string][]byte) {
	for path := range l.written {
		if _, kept := keep[path]; !kept {
			_ = l.head.Store.Delete(context.WithoutCancel(ctx), path) // what stays is only litter
			delete(l.written, path)
		}
	}
}

// stamp fills in what belongs to the commit itself, and returns the manifest file.
func (l *loop) stamp(d *Draft) ([]byte, error) {
	manifest, now := d.After.Manifest, time.Now()
	manifest.Timestamp = &pb.Timestamp{Seconds: now.Unix(), Nanos: int32(now.Nanosecond())}
	manifest.WriterVersion = &pb.WriterVersion{Library: library, Version: trustedVersion, BuildMetadata: new(Version)}
	manifest.Tag, manifest.TransactionFile = d.Record.Tag, ""
	if manifest.WriterFeatureFlags&table.FlagNoTransactionFiles != 0 {
		return table.EncodeManifest(manifest, d.After.Indices, d.Record)
	}
	record, err := proto.MarshalOptions{Deterministic: true}.Marshal(d.Record)
	if err != nil {
		return nil, err
	}
	manifest.TransactionFile = fmt.Sprintf("%d-%s.txn", d.Record.ReadVersion, l.idOf(record))
	d.pending[l.head.Path(table.TransactionsDir, manifest.TransactionFile)] = record
	return table.EncodeManifest(manifest, d.After.Indices, nil)
}

// Version is remap's own.
const Version = "0.2.0"

// Stock Lance works out index coverage anew, or panics in trying, after a writer older than 0.8.15.
// Up to 0.38 it does not look at the library's name. So a manifest gives that version, and has
// our own as its build metadata.
const (
	library        = "remap"
	trustedVersion = "0.8.15"
)

// WriterOf names the program that wrote a manifest, and its version.
func WriterOf(manifest *pb.Manifest) string {
	writer := manifest.WriterVersion
	version := writer.GetVersion()
	if writer.GetLibrary() == library && writer.GetBuildMetadata() != "" {
		version = writer.GetBuildMetadata()
	}
	return strings.TrimSpace(writer.GetLibrary() + " " + version)
}

func (l *loop) createManifest(ctx context.Context, d *Draft, encoded []byte) (landed bool, err error) {
	path := l.head.ManifestPath(d.After.Version())
	file, err := l.head.Store.Create(ctx, path, store.Exclusive)
	if err != nil {
		return false, err
	}
	defer file.Abort()
	if _, err := file.Write(encoded); err != nil {
		return false, err
	}
	if err = file.Commit(); err == nil {
		store.Remember(l.head.Store, path, encoded)
		return true, nil
	}
	// Even "it exists" may be about our own write, if the store tried twice.
	stored, readErr := store.ReadAll(ctx, l.head.Store, path, math.MaxInt32)
	if readErr != nil {
		return false, errs.OutcomeUnknown("it is unknown whether version %d of %s was committed (%s); run the same command again to find out",
			d.After.Version(), l.head.Root, err.Error())
	}
	if landed = bytes.Equal(stored, encoded); landed && !errors.Is(err, fs.ErrExist) {
		l.Warn(fmt.Sprintf("the commit landed, although storage reported: %v", err))
	}
	return landed, nil
}
