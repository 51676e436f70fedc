package index

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/testkit"
)

// textMeaning has the bytes of each partition in turn, but not their ids.
func textMeaning(t *testing.T, s *Segment) string {
	testkit.Must(scanText(t.Context(), s))
	opened := testkit.Must(openText(t.Context(), s))
	delete(opened.header.Schema.Metadata, textPartitionsKey)
	text := fmt.Sprintf("%s %v", opened.header.Schema.Metadata, opened.hidden)
	for _, id := range opened.partitions {
		for _, suffix := range textPartitionFiles {
			data := testkit.Must(os.ReadFile(filepath.Join(s.Dir, partitionFile(id, suffix))))
			text += fmt.Sprintf(" %d:%x", len(data), crc32.ChecksumIEEE(data))
		}
	}
	return text
}

// secondPartitionStart is the first address of that in stockText.
func secondPartitionStart(t *testing.T) uint64 {
	first := testkit.Must(stockText().open(t.Context(), partitionFile(0, textDocs)))
	defer first.Close()
	return testkit.Must(scanText(t.Context(), stockText()))[first.Rows]
}

func TestInvertedPartsEqualTheWhole(t *testing.T) {
	second := secondPartitionStart(t)
	marked := editedText(t, "part_1_docs.lance", func(_ *newFile, columns []*array.Array) {
		array.Values[uint64](columns[0])[1] = textTombstone
	})
	all := &partitionedRewrite{segments: []*Segment{stockText()}, dies: vectorDeaths["all"]}
	empty := testkit.Must(all.run(t, 0))
	for name, dies := range map[string]func(uint64) bool{
		"none":             vectorDeaths["none"],
		"half":             vectorDeaths["half"],
		"first partition":  func(address uint64) bool { return address < second },
		"second partition": func(address uint64) bool { return address >= second },
		"all":              vectorDeaths["all"],
	} {
		t.Run(name, func(t *testing.T) {
			r := &partitionedRewrite{segments: []*Segment{stockText(), empty, marked}, dies: dies, memory: 1 << 20}
			if most := testkit.Must(MostParts(t.Context(), r.segments...)); most != 5 {
				t.Errorf("there are at most %d parts, want 5", most)
			}
			r.compareWithWhole(t, textMeaning, 1, 2, 3, 5)
		})
	}
}

func TestInvertedSizesAreTheSameFromTheManifest(t *testing.T) {
	s := stockText()
	opened := testkit.Must(openText(t.Context(), s))
	want := testkit.Must(opened.partitionSizes(t.Context()))
	for _, name := range s.Files {
		size := testkit.Must(os.Stat(filepath.Join(s.Dir, name))).Size()
		s.Entry.Files = append(s.Entry.Files, &pb.IndexFile{Path: name, SizeBytes: uint64(size)})
	}
	s.Dir = t.TempDir() // the store has nothing to tell
	if got := testkit.Must(opened.partitionSizes(t.Context())); !slices.Equal(got, want) || slices.Contains(got, 0) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestInvertedJoinRefusesPartsThatDoNotFit(t *testing.T) {
	r := &partitionedRewrite{segments: []*Segment{stockText(), stockText()}, dies: vectorDeaths["none"]}
	parts := testkit.Must(r.writeParts(t, t.TempDir(), 2))
	for phrase, given := range map[string][]WrittenPart{
		"2 partitions, expected 4": parts[:1],
		"starts at partition 2":    {parts[1], parts[0]},
		"its note":                 {{Note: []byte("{")}, parts[1]},
		"wrote partition 2":        {{Note: []byte(`{"format":1,"end_partition":2,"written":[2]}`)}, parts[1]},
	} {
		testkit.WantError(t, Join(t.Context(), r.job(t.TempDir()), given), errs.ErrCorrupt, phrase)
	}
}

func TestInvertedMemoryIsKnownBeforehand(t *testing.T) {
	if least := testkit.Must(LeastMemory(t.Context(), Workload{}, stockText())); least != 0 {
		t.Errorf("a small segment needs %d bytes", least)
	}
	const tokenBytes = 2 << 20
	large := editedText(t, "part_1_tokens.lance", func(f *newFile, _ []*array.Array) {
		f.metadata["padding"] = make([]byte, tokenBytes)
	})
	r := &partitionedRewrite{segments: []*Segment{large}, dies: vectorDeaths["none"]}
	r.memory = testkit.Must(LeastMemory(t.Context(), Workload{Parts: 2}, large))
	if _, err := r.run(t, 2); err != nil || r.memory < 3*tokenBytes {
		t.Errorf("with %d bytes: %v", r.memory, err)
	}
	r.memory--
	_, err := r.run(t, 2)
	testkit.WantError(t, err, errs.ErrUnsupported, "partition 1", "memory")
}

// storedTextNote is in format 1, which jobs have stored.
const storedTextNote = `{"format":1,"first_partition":3,"end_partition":6,"written":[3,4]}`

func TestInvertedNoteKeepsItsFormat(t *testing.T) {
	note := testkit.Must(parseTextNote([]byte(storedTextNote), 3))
	if again := testkit.Must(json.Marshal(note)); string(again) != storedTextNote {
		t.Errorf("it became %s", again)
	}
	_, err := parseTextNote([]byte(`{"format":2}`), 0)
	testkit.WantError(t, err, errs.ErrUnsupported, "format 2")
}

func FuzzInvertedNote(f *testing.F) {
	f.Add([]byte(storedTextNote))
	f.Fuzz(func(t *testing.T, text []byte) {
		note, err := parseTextNote(text, 3)
		if err != nil {
			return
		}
		for _, id := range note.Written {
			if id < 3 || id >= uint64(note.End) {
				t.Errorf("%+v names a partition of another part", note)
			}
		}
	})
}
