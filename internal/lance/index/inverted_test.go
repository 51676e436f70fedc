package index

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func textAt(dir string) *Segment {
	s := &Segment{Entry: &pb.IndexMetadata{}, Type: invertedType, Store: store.Local{}, Dir: dir}
	for _, entry := range testkit.Must(os.ReadDir(dir)) {
		s.Files = append(s.Files, entry.Name())
	}
	return s
}

// stockText has two partitions.
func stockText() *Segment {
	return textAt(testkit.Data("tables", "indexed13.lance", "_indices", "d4f54569-f200-45cf-9eac-19eddf43b17e"))
}

func scanText(ctx context.Context, s *Segment) (all []uint64, err error) {
	err = Scan(ctx, s, func(addresses []uint64) error {
		all = append(all, addresses...)
		return nil
	})
	return all, err
}

// rewriteText also counts the calls to Translate.
func rewriteText(t *testing.T, batch int, move func(uint64) uint64, segments ...*Segment) (s *Segment, calls int) {
	testkit.Check(Check(t.Context(), segments...))
	job := &Job{Output: &Output{Store: store.Local{}, Dir: t.TempDir()}, Memory: 1 << 20, Batch: batch}
	for _, s := range segments {
		job.Inputs = append(job.Inputs, Input{s, func(_ context.Context, addresses []uint64) error {
			calls++
			for i, address := range addresses {
				addresses[i] = move(address)
			}
			return nil
		}})
	}
	testkit.Check(Rewrite(t.Context(), job))
	s = textAt(job.Output.Dir)
	if len(s.Files) != len(job.Output.Files) {
		t.Errorf("the folder has %v, but the list %v", s.Files, job.Output.Files)
	}
	return s, calls
}

// editedText is a copy of stockText in which one file is written anew.
func editedText(t *testing.T, name string, edit func(f *newFile, columns []*array.Array)) *Segment {
	old, out := stockText(), &Output{Store: store.Local{}, Dir: t.TempDir()}
	testkit.Check(os.CopyFS(out.Dir, os.DirFS(old.Dir)))
	testkit.Check(os.Remove(filepath.Join(out.Dir, name)))
	from := testkit.Must(old.open(t.Context(), name))
	defer from.Close()
	columns := blankColumns(from)
	for i, column := range columns {
		stored := testkit.Must(from.OpenColumn(t.Context(), from.columns, i))
		testkit.Check(stored.Read(t.Context(), column, 0, int(from.Rows)))
	}
	testkit.Check(out.write(t.Context(), name, from.Version, from, func(f *newFile) error {
		edit(f, columns)
		for i, column := range columns {
			testkit.Check(f.page(i, column))
		}
		return nil
	}))
	return textAt(out.Dir)
}

func TestInvertedRewrite(t *testing.T) {
	old := testkit.Must(scanText(t.Context(), stockText()))
	second := secondPartitionStart(t)
	for name, c := range map[string]struct {
		dead       func(address uint64) bool
		partitions int
	}{
		"none":             {func(uint64) bool { return false }, 2},
		"half":             {func(address uint64) bool { return address%2 == 1 }, 2},
		"all but one":      {func(address uint64) bool { return address != second }, 1},
		"first partition":  {func(address uint64) bool { return address < second }, 1},
		"second partition": {func(address uint64) bool { return address >= second }, 1},
		"all":              {func(uint64) bool { return true }, 1},
	} {
		move := func(address uint64) uint64 {
			if c.dead(address) {
				return Dead
			}
			return address ^ second
		}
		var want []uint64
		for _, address := range old {
			if !c.dead(address) {
				want = append(want, move(address))
			}
		}
		for _, batch := range []int{1000, 1 << 20} {
			s, calls := rewriteText(t, batch, move, stockText())
			got := testkit.Must(scanText(t.Context(), s))
			if !slices.Equal(got, want) || len(s.Files) != 1+3*c.partitions || calls != (len(old)+batch-1)/batch {
				t.Errorf("%s dead: %d of %d documents in %v after %d calls", name, len(got), len(want), s.Files, calls)
			}
		}
	}
}

func TestInvertedCopiesPostingsIfNoneIsDead(t *testing.T) {
	s, _ := rewriteText(t, 1<<20, func(address uint64) uint64 { return address + 1<<40 }, stockText())
	for _, name := range []string{"part_0_invert.lance", "part_1_tokens.lance"} {
		got := testkit.Must(os.ReadFile(filepath.Join(s.Dir, name)))
		want := testkit.Must(os.ReadFile(filepath.Join(stockText().Dir, name)))
		if !bytes.Equal(got, want) {
			t.Errorf("%s changed", name)
		}
	}
}

func TestInvertedMergeDropsHiddenDocuments(t *testing.T) {
	old := testkit.Must(scanText(t.Context(), stockText()))
	fragment := uint32(old[0] >> 32)
	hiding := editedText(t, textMetadata, func(_ *newFile, columns []*array.Array) {
		columns[0].Reset().AppendValue(rowset.AppendSorted(nil, []uint32{fragment}))
	})
	marked := editedText(t, "part_0_docs.lance", func(_ *newFile, columns []*array.Array) {
		array.Values[uint64](columns[0])[0] = textTombstone
	})
	isHidden := func(address uint64) bool { return uint32(address>>32) == fragment }
	visible := slices.DeleteFunc(slices.Clone(old), isHidden)
	if got := testkit.Must(scanText(t.Context(), hiding)); !slices.Equal(got, visible) {
		t.Errorf("the scan has %d documents, want %d", len(got), len(visible))
	}
	s, _ := rewriteText(t, 5000, func(address uint64) uint64 { return address &^ (1 << 63) }, hiding, marked)
	if got := testkit.Must(scanText(t.Context(), s)); !slices.Equal(got, slices.Concat(visible, old[1:])) {
		t.Errorf("the merged segment has %d documents, want %d", len(got), len(visible)+len(old)-1)
	}
}

func TestInvertedRefuses(t *testing.T) {
	setting := func(name, key, value string) *Segment {
		return editedText(t, name, func(f *newFile, _ []*array.Array) { f.metadata[key] = []byte(value) })
	}
	stray := stockText()
	stray.Files = append(stray.Files, "part_0_synonyms.lance")
	for phrase, s := range map[string]*Segment{
		`format_version "4"`:        setting(textMetadata, "format_version", "4"),
		`token set format "arrow"`:  setting(textMetadata, "token_set_format", ""),
		`posting_block_size "512"`:  setting("part_1_invert.lance", "posting_block_size", "512"),
		`posting_tail_codec "rice"`: setting("part_1_invert.lance", "posting_tail_codec", "rice"),
		"part_0_synonyms.lance":     stray,
		"legacy":                    {Type: invertedType, Files: []string{textTokens, textLists, textDocs}},
	} {
		testkit.WantError(t, Check(t.Context(), s), errs.ErrUnsupported, phrase)
	}
	err := Check(t.Context(), stockText(), setting(textMetadata, "params", "{}"))
	testkit.WantError(t, err, ErrNotMergeable, "params")
}

func TestInvertedScanFindsDamage(t *testing.T) {
	for phrase, s := range map[string]*Segment{
		"total_tokens": editedText(t, "part_0_docs.lance", func(_ *newFile, c []*array.Array) { c[1].Data[0]++ }),
		"its impacts": editedText(t, "part_0_invert.lance", func(_ *newFile, c []*array.Array) {
			c[3].Items[0].Data[0] ^= 1
		}),
		"blocks for": editedText(t, "part_1_invert.lance", func(_ *newFile, c []*array.Array) { c[2].Data[1]++ }),
		"checksum":   editedText(t, "part_1_tokens.lance", func(_ *newFile, c []*array.Array) { c[0].Data[20]++ }),
	} {
		_, err := scanText(t.Context(), s)
		testkit.WantError(t, err, errs.ErrCorrupt, phrase)
	}
}

func TestInvertedOccurrences(t *testing.T) {
	values := array.New(array.Of("string"))
	for _, text := range []string{"the word7", "the", "", string(bytes.Repeat([]byte("7"), 40))} {
		values.AppendValue([]byte(text))
	}
	values.AppendNulls(1)
	rule := testkit.Must(OccurrencesOf(t.Context(), stockText()))
	for row, want := range [][2]int{{1, 1}, {0, 1}, {0, 1}, {0, 1}, {0, 0}} {
		if least, most := rule(values, row); [2]int{least, most} != want {
			t.Errorf("row %d may occur %d to %d times, want %v", row, least, most, want)
		}
	}
}
