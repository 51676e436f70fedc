package txn

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// Actions are written in the protobuf text format, with a step for each "|".
// F3 and f3 stand for the committed and the local reference 3, and SEGMENT for the uuid of num_idx.
func operationOf(t testing.TB, text string) *pb.CompositeOperation {
	text = regexp.MustCompile(`\bF(\d+)`).ReplaceAllString(text, "{committed:$1}")
	text = regexp.MustCompile(`\bf(\d+)`).ReplaceAllString(text, "{local:$1}")
	text = strings.NewReplacer(
		"SEGMENT", `uuid{uuid:"\xa0\xd5\x94\x2b\x98\xb4\x4e\x2f\xa2\x80\xf3\xac\x4b\x78\xb4\x04"}`,
		"FRESH", `uuid{uuid:"0123456789abcdef"}`, "OTHER", `uuid{uuid:"fedcba9876543210"}`,
		"FILE", `file{path:"x.lance" file_major_version:2 file_minor_version:2}`,
		"BTREE", `index_details{type_url:"/lance.table.BTreeIndexDetails"}`,
		"COLUMNS", "field_ids:[{committed:0},{committed:1},{committed:2},{committed:3},{committed:4},"+
			"{committed:5},{committed:7},{committed:8},{committed:9}]",
		"MAP", `stable_partition{map_id:"0894601d-3dbd-4bd6-9007-21e2d54a7a92" map_size_bytes:9}`,
	).Replace(text)
	operation := &pb.CompositeOperation{}
	for stepText := range strings.SplitSeq(text, "|") {
		step := &pb.UserStep{}
		for actionText := range strings.SplitSeq(stepText, ";") {
			action := &pb.Action{}
			if err := prototext.Unmarshal([]byte(actionText), action); err != nil {
				t.Fatalf("%s: %v", actionText, err)
			}
			step.Actions = append(step.Actions, action)
		}
		operation.Steps = append(operation.Steps, step)
	}
	return operation
}

func fixture(t testing.TB, name string) *table.Snapshot {
	return testkit.Must(table.Open(t.Context(), store.Local{}, testkit.Data("tables", name+".lance"), 0))
}

func applyTo(t testing.TB, s *table.Snapshot, operation *pb.CompositeOperation) (*Result, error) {
	return Apply(operation, Base{Read: s, Head: s, Indexes: testkit.Must(s.Indexes(t.Context()))})
}

func after(t testing.TB, s *table.Snapshot, text string) *table.Snapshot {
	result := testkit.Must(applyTo(t, s, operationOf(t, text)))
	SetFlags(result.Manifest, result.Indices, s.Manifest, KeepGuard)
	return testkit.Must(s.NewSnapshot(result.Manifest, result.Indices))
}

// summary shows fragments, counters, fields and, per index, stored and derived coverage.
func summary(t testing.TB, s *table.Snapshot) string {
	text := fmt.Sprintf("fragments %v next %d fields", s.Live, s.NextFragmentID())
	for _, field := range s.Manifest.Fields {
		text += fmt.Sprintf(" %d:%s", field.Id, field.Name)
	}
	indexes := testkit.Must(s.Indexes(t.Context()))
	for i, derived := range indexes.Coverage.Derive() {
		text += fmt.Sprintf("; %s %v %v", indexes.Segments[i].Index, indexes.Segments[i].Stored, derived)
	}
	return text + fmt.Sprintf("; history %d; config %v; metadata %v",
		len(indexes.History.Records), s.Manifest.Config, s.Manifest.TableMetadata)
}

const (
	appendRows = "add_fragment{id f1 physical_rows:5}; add_data_file{fragment f1 FILE COLUMNS}"
	bareMove   = "add_fragment{id f1 physical_rows:3000 data_unchanged:true}; " +
		"add_data_file{fragment f1 FILE COLUMNS data_unchanged:true}; " +
		"remove_fragment{fragment F2 data_unchanged:true}"
	move        = bareMove + "; append_frag_reuse_transition{sources F2 destinations f1 MAP}"
	adjust      = `adjust_index_coverage{SEGMENT name:"num_idx" fields F2 `
	addColumn   = `add_field{local:1 def{name:"x" logical_type:"int8" nullable:true}}`
	newValues   = "tombstone_field_data{fragment F2 field_ids F2}; add_data_file{fragment F2 FILE field_ids F2}"
	deleteRows  = "set_deletion_file{fragment:2 deletion_file{id:1 num_deleted_rows:1}}"
	newSegment  = `add_index_segment{FRESH name:"k" fields F1 BTREE covered_fragments{fragments F2}}`
	secondClaim = `add_index_segment{FRESH name:"num_idx" fields F2 BTREE covered_fragments{fragments F2}}`
	setKeyA     = `config_update{config{update_entries{key:"a" value:"1"}}}`
)

func TestEveryActionIsRegistered(t *testing.T) {
	fields := (&pb.Action{}).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if _, ok := behaviors[fields.Get(i).Message().Name()]; !ok || fields.Len() != 21 {
			t.Errorf("%s, one of %d, has no behavior", fields.Get(i).Name(), fields.Len())
		}
		action := &pb.Action{}
		action.ProtoReflect().Mutable(fields.Get(i))
		if effectsOf(NewPlan(1, &pb.UserStep{Actions: []*pb.Action{action}}).GetCompositeOperation())&unlisted != 0 {
			t.Errorf("%s has no effect listed", Name(action))
		}
	}
}

func TestApply(t *testing.T) {
	base := fixture(t, "indexed13")
	for _, c := range []struct {
		commits []string
		want    string
	}{
		{[]string{"reserve_fragment_ids{count:3}; " + appendRows}, "{0,1,2,3,4,5,6} next 10"},
		{
			[]string{"reserve_fragment_ids{count:3}", strings.ReplaceAll(appendRows, "f1", "F7")},
			"{0,1,2,3,4,5,7} next 9",
		},
		{[]string{"remove_fragment{fragment F5}", appendRows}, "{0,1,2,3,4,6} next 7"},
		{[]string{move + "|" + adjust + "add_fragments f1 remove_fragments:2}"}, "num_idx {0,1,2,3,4,5} {0,1,3,4,5,6}"},
		{[]string{adjust + "remove_fragments:[1,2]}"}, "num_idx {0,3,4,5} {0,3,4,5}"},
		{[]string{move, adjust + "remove_fragments:6}"}, "num_idx {0,1,3,4,5} {0,1,3,4,5}"},
		{[]string{newValues}, "num_idx {0,1,3,4,5} {0,1,3,4,5}; name_idx {0,1,2,3,4,5}"},
		{[]string{"tombstone_field_data{fragment F2 field_ids F7}"}, "tags_idx {0,1,3,4,5} "},
		{[]string{strings.ReplaceAll(newValues, "F2}", "F2 data_unchanged:true}")}, "num_idx {0,1,2,3,4,5} "},
		{
			[]string{move, strings.ReplaceAll(newValues, "fragment F2", "fragment F6")},
			"num_idx {0,1,3,4,5} {0,1,3,4,5}",
		},
		// Without its retired source, readers would serve the vector segment's old addresses unmasked.
		{[]string{move, "tombstone_field_data{fragment F6 field_ids F9}"}, "vec_idx {} {}; vec_idx {3,4}"},
		{
			[]string{`drop_field{field F2}; add_field{local:1 def{name:"num" logical_type:"string" nullable:true}}`},
			"1:key 10:num 3:name",
		},
		{[]string{"drop_field{field F2}"}, "flag_idx {0,1,2,3,4} {0,1,2,3,4}; name_idx"},
		{[]string{addColumn, "drop_field{field F10}", addColumn}, "9:vec 11:x;"},
		{
			[]string{`add_field{local:1 def{name:"s" logical_type:"struct" nullable:true}}; ` +
				strings.Replace(addColumn, "1", "2", 1) +
				`; add_field{local:3 parent f1 def{name:"c" logical_type:"int8"}}`},
			"10:s 12:c 11:x",
		},
		{[]string{`alter_field{field F1 name:"k"}`}, "0:id 1:k 2:num"},
		{
			[]string{
				setKeyA,
				"reset_table{}; " + addColumn + "; add_fragment{id f1}; add_data_file{fragment f1 FILE field_ids f1}",
			},
			"fragments {6} next 7 fields 10:x; history 0; config map[a:1]",
		},
		{[]string{appendRows + "; " + strings.Replace(newSegment, "F2", "f1", 1)}, "k {6} {6}"},
		{[]string{`remove_index_segment{SEGMENT name:"num_idx"}`}, "flag_idx {0,1,2,3,4} {0,1,2,3,4}; name_idx"},
		{[]string{move, "trim_frag_reuse{}"}, "history 1"},
		{[]string{setKeyA, `config_update{config{replace:true update_entries{key:"b" value:"2"}}}`}, "config map[b:2]"},
	} {
		s := base
		for _, commit := range c.commits {
			s = after(t, s, commit)
		}
		if got := summary(t, s); !strings.Contains(got, c.want) {
			t.Errorf("%q\ngives %s\nwant  %s", c.commits, got, c.want)
		}
	}
}

func TestAnOldOverlapStopsNoOtherChange(t *testing.T) {
	s := after(t, fixture(t, "indexed13"), adjust+"remove_fragments:2}; "+secondClaim)
	// It now also claims the fragments of the first.
	s.Indices[len(s.Indices)-1].FragmentBitmap = testkit.Must(s.Live.ToBytes())
	if overlaps := Overlaps(testkit.Must(s.Indexes(t.Context())).Coverage.Segments); overlaps["num_idx"] == nil {
		t.Fatalf("got %v", overlaps)
	}
	for _, text := range []string{appendRows, move} {
		if _, err := applyTo(t, s, operationOf(t, text)); err != nil {
			t.Errorf("%s: %v", text, err)
		}
	}
	_, err := applyTo(t, s, operationOf(t, strings.Replace(secondClaim, "FRESH", "OTHER", 1)))
	if !errors.Is(err, errs.ErrInvalid) {
		t.Errorf("a further overlap gives %v", err)
	}
}

func TestApplyRefuses(t *testing.T) {
	base := fixture(t, "indexed13")
	for _, c := range []struct{ text, want string }{
		{"remove_fragment{fragment F6}", "neither used nor reserved"},
		{"remove_fragment{fragment f1}", "no earlier action adds"},
		{"remove_fragment{}", "missing or empty"},
		{"add_fragment{id F2}", "not free"},
		{"add_fragment{id f1}", "no data file"},
		{appendRows + "; " + appendRows, "added twice"},
		{"add_data_file{fragment F2 FILE field_ids F2}", "has data already"},
		{"tombstone_field_data{fragment F2 field_ids F2 data_unchanged:true}", "binds it again"},
		{"drop_field{field F6}", "still has children"},
		{`alter_field{field F1 name:"id"}`, "already is a field"},
		{`add_field{def{name:"x" logical_type:"int8"}}`, "cannot be null"},
		{"reset_table{}; remove_fragment{fragment F1}", "no fragment 1"},
		{`remove_index_segment{FRESH name:"num_idx"}`, "has no segment"},
		{`remove_index_segment{SEGMENT name:"cat_idx"}`, `belongs to index "num_idx"`},
		{`add_index_segment{SEGMENT name:"k" fields F1}`, "in use already"},
		{`add_index_segment{FRESH name:"k" fields F1 dataset_version:25}`, "ahead of the read version"},
		{`add_index_segment{FRESH name:"__lance_frag_reuse"}`, "changes only through"},
		{`add_index_segment{FRESH name:"num_idx" fields F1 BTREE}`, "differ in their fields"},
		{secondClaim, `two segments of index "num_idx" would claim fragments 2`},
		{newSegment + "; " + strings.Replace(newSegment, "FRESH", "OTHER", 1), `index "k" would claim fragments 2`},
		{`add_index_segment{FRESH name:"k" fields F1}; adjust_index_coverage{FRESH name:"k"}`, "no recorded coverage"},
		{`adjust_index_coverage{SEGMENT name:"num_idx" fields F1}`, "lists the fields [1]"},
		{appendRows + "; " + adjust + "add_fragments f1}", "no rewrite in this operation backs"},
		{bareMove + "; " + adjust + "add_fragments f1}", "no rewrite in this operation backs"},
		{
			move + "; " + adjust + "add_fragments f1 remove_fragments:2}; " +
				strings.Replace(adjust, "F2 ", "F2 add_fragments F1 remove_fragments:1}", 1),
			"both added and removed",
		},
		{move + "; " + adjust + "remove_fragments:0}", "but readers would derive 1,3-6"},
		{strings.Replace(move, "3000", "2999", 1), "3000 live rows"},
		{
			strings.Replace(move, "fragment F2 data_unchanged:true", "fragment F2", 1),
			"must be removed by this operation",
		},
		{strings.Replace(move, "COLUMNS", "field_ids F0", 1), `no data for field 1 ("key")`},
		{"refresh_row_version_metadata{}", "stable row ids"},
		{"update_compacted_ss_tables{}", "no write-ahead log"},
		{`config_update{table_metadata{update_entries{key:"remap.guard_inverted"}}}`, "remap's own"},
	} {
		if _, err := applyTo(t, base, operationOf(t, c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s\ngives %v, want %q", c.text, err, c.want)
		}
	}
}

func TestRewriteWithoutRecordLosesCoverage(t *testing.T) {
	if lost := testkit.Must(applyTo(t, fixture(t, "indexed13"), operationOf(t, bareMove))).Lost; len(lost) != 7 {
		t.Errorf("lost %v, want all seven indexes", lost)
	}
}

// The index files of this table hold old addresses, although their bitmaps name the new fragments.
func TestTrimKeepsWhatVersion0SegmentsNeed(t *testing.T) {
	s := fixture(t, "reuse038")
	if got := summary(t, after(t, s, "trim_frag_reuse{}")); !strings.Contains(got, "history 2") {
		t.Error(got)
	}
	trimmed := after(t, s, "drop_field{field F2}; drop_field{field F3}; trim_frag_reuse{}")
	if got := summary(t, trimmed); !strings.Contains(got, "history 0") {
		t.Error(got)
	}
}

func TestConflicts(t *testing.T) {
	on := func(text, fragment string) string {
		return strings.ReplaceAll(text, "fragment F2", "fragment "+fragment)
	}
	unique := func(filter string) string {
		return appendRows + "; assert_unique_keys{key_fields F0 filter{" + filter + "}}"
	}
	bloom := func(word string) string { return unique(`bloom{bitmap:"` + strings.Repeat(word, 8) + `"}`) }
	sibling := strings.Replace(newSegment, "FRESH", "OTHER", 1)
	elsewhere := strings.Replace(sibling, "fragments F2", "fragments F3", 1)
	manifest := fixture(t, "indexed13").Manifest
	for _, c := range []struct {
		a, b     string
		conflict bool
	}{
		{appendRows, appendRows, false},
		{appendRows, move, false},
		{appendRows, addColumn, false},
		{appendRows, strings.Replace(addColumn, "nullable:true", "", 1), true},
		{appendRows, "alter_field{field F1 nullable:false}", true},
		{appendRows, "drop_field{field F1}", false},
		{addColumn, addColumn, true},
		{addColumn, strings.Replace(addColumn, `"x"`, `"y"`, 1), false},
		{move, move, true},
		{move, deleteRows, true},
		{move, newValues, true},
		{move, on(newValues, "F3"), false},
		{move, "trim_frag_reuse{}; reserve_fragment_ids{count:1}", false},
		{deleteRows, deleteRows, true},
		{deleteRows, newValues, false},
		{newValues, newValues, true},
		{newValues, strings.ReplaceAll(newValues, "field_ids F2", "field_ids F3"), false},
		{newValues, "drop_field{field F2}", true},
		{setKeyA, setKeyA, true},
		{`remove_index_segment{name:"__lance_mem_wal"}`, "update_compacted_ss_tables{}", true},
		{setKeyA, strings.Replace(setKeyA, `"a"`, `"b"`, 1), false},
		{setKeyA, strings.Replace(setKeyA, "{config{", "{table_metadata{", 1), false},
		{setKeyA, "config_update{config{replace:true}}", true},
		{setKeyA, "reset_table{}", true},
		{`add_base{base{path:"/a"}}`, `add_base{base{path:"/a"}}`, true},
		{`add_base{base{path:"/a"}}`, `add_base{base{path:"/b"}}`, false},
		{unique("exact{key_hashes:[1,2]}"), appendRows, true},
		{unique("exact{key_hashes:[1,2]}"), move, false},
		{unique("exact{key_hashes:[1,2]}"), unique("exact{key_hashes:[3]}"), false},
		{unique("exact{key_hashes:[1,2]}"), unique("exact{key_hashes:[2]}"), true},
		{unique("exact{key_hashes:[1]}"), bloom(`\2\0\0\0`), true},
		{bloom(`\1\0\0\0`), bloom(`\2\0\0\0`), false},
		{bloom(`\1\0\0\0`), bloom(`\3\0\0\0`), true},
		{newSegment, elsewhere, false},
		{newSegment, sibling, true},
		{newSegment, strings.Replace(sibling, `"k"`, `"l"`, 1), false},
		{newSegment, strings.Replace(sibling, "covered_fragments{fragments F2}", "", 1), true},
		{newSegment, strings.Replace(elsewhere, "fields F1", "fields F0", 1), true},
		{newSegment, strings.Replace(elsewhere, "BTREE", "", 1), true},
		{newSegment, strings.Replace(elsewhere, "BTREE", "BTREE index_version:1", 1), true},
		{
			appendRows + "; " + strings.Replace(newSegment, "F2", "f1", 1),
			appendRows + "; " + strings.Replace(sibling, "F2", "f1", 1),
			false,
		},
		{newSegment, "tombstone_field_data{fragment F2 field_ids F1}", true},
		{newSegment, "tombstone_field_data{fragment F3 field_ids F1}", false},
		{newSegment, "drop_field{field F1}", true},
		{newSegment, deleteRows, false},
		{adjust + "remove_fragments:1}", `remove_index_segment{SEGMENT name:"num_idx"}`, true},
	} {
		a := testkit.Must(FootprintOf(operationOf(t, c.a), manifest))
		b := testkit.Must(FootprintOf(operationOf(t, c.b), manifest))
		for _, err := range []error{Conflict(a, b), Conflict(b, a)} {
			if errors.Is(err, errs.ErrConflict) != c.conflict || err != nil && strings.Contains(err.Error(), "%!") {
				t.Errorf("%s\nand %s\ngive %v", c.a, c.b, err)
			}
		}
	}
	moved := testkit.Must(FootprintOf(operationOf(t, move), manifest))
	indexed := testkit.Must(FootprintOf(operationOf(t, newSegment), manifest))
	testkit.WantError(t, Conflict(moved, indexed), errs.ErrConflict, "moved rows")
	testkit.Check(Conflict(indexed, moved))
}

func TestRecord(t *testing.T) {
	s := fixture(t, "indexed13")
	for text, want := range map[string]string{
		appendRows: "Append", deleteRows: "Delete", newValues: "Update", appendRows + "; " + deleteRows: "Update",
		addColumn:                       "Merge",
		"drop_field{field F1}":          "Project",
		newSegment:                      "CreateIndex",
		"trim_frag_reuse{}":             "CreateIndex",
		setKeyA:                         "UpdateConfig",
		"reserve_fragment_ids{count:1}": "ReserveFragments",
		`add_base{base{path:"/a"}}`:     "UpdateBases",
		"reset_table{}; " + addColumn:   "Overwrite",

		move + `; trim_frag_reuse{}; config_update{table_metadata{update_entries{key:"remap.x" value:""}}}`: "Rewrite",

		appendRows + "; " + setKeyA: "", appendRows + "; " + newSegment: "", move + "; " + newSegment: "",
	} {
		operation, record := operationOf(t, text), &pb.Transaction{}
		err := Record(record, operation, s, testkit.Must(applyTo(t, s, operation)))
		if want == "" {
			testkit.WantError(t, err, errs.ErrUnsupported, "--transaction v2")
			continue
		}
		if err != nil || OperationName(record) != want || !proto.Equal(testkit.Must(ActionsOf(record, s)), operation) {
			t.Errorf("%s is recorded as %s (%v), want %s with its actions", text, OperationName(record), err, want)
		}
	}
}

func TestUnknownActionRejectsThePlan(t *testing.T) {
	plan := NewPlan(1, operationOf(t, setKeyA).Steps...)
	unknown := &pb.Action{}
	unknown.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, 22, protowire.BytesType), nil))
	plan.GetCompositeOperation().Steps[0].Actions = append(plan.GetCompositeOperation().Steps[0].Actions, unknown)
	_, err := DecodePlan(testkit.Must(EncodePlan(plan, false)), false)
	testkit.WantError(t, err, errs.ErrUnsupported, "step 1, action 2", "DropIndex")
	_, err = DecodePlan([]byte(`{"composite_operation": {"steps": [{"actions": [{"paint": {}}]}]}}`), true)
	testkit.WantError(t, err, errs.ErrUnsupported, "paint")
}

// Plans that an earlier release wrote must open in every later one.
func TestReadsStoredPlans(t *testing.T) {
	for _, name := range []string{"plan_v1.pb", "plan_v1.json"} {
		plan := testkit.Must(DecodePlan(testkit.Must(os.ReadFile(testkit.Data("formats", name))), IsJSON(name)))
		adjustments := Actions[*pb.AdjustIndexCoverage](plan.GetCompositeOperation())
		if plan.ReadVersion != 24 || len(adjustments) != 8 ||
			adjustments[3].Name != "num_idx" || len(adjustments[3].AddFragments) != 4 {
			t.Errorf("%s: %v", name, plan)
		}
	}
}

func FuzzPlan(f *testing.F) {
	for _, text := range []string{
		move + "|" + adjust + "add_fragments f1 remove_fragments:2}",
		newValues + "; " + addColumn,
		newSegment + "; " + setKeyA + "; " + deleteRows,
	} {
		for _, asJSON := range []bool{false, true} {
			f.Add(testkit.Must(EncodePlan(NewPlan(1, operationOf(f, text).Steps...), asJSON)), asJSON)
		}
	}
	var bases []Base
	for _, name := range []string{"indexed13", "stable13"} {
		s := fixture(f, name)
		bases = append(bases, Base{Read: s, Head: s, Indexes: testkit.Must(s.Indexes(f.Context()))})
	}
	f.Fuzz(func(t *testing.T, data []byte, asJSON bool) {
		plan, err := DecodePlan(data, asJSON)
		if err != nil {
			return
		}
		operation := plan.GetCompositeOperation()
		for _, base := range bases {
			footprint := testkit.Must(FootprintOf(operation, base.Head.Manifest))
			_ = Conflict(footprint, footprint)
			if result, err := Apply(operation, base); err == nil {
				_ = Record(&pb.Transaction{}, operation, base.Head, result)
				next := testkit.Must(base.Head.NewSnapshot(result.Manifest, result.Indices))
				if next.NextFragmentID() < base.Head.NextFragmentID() {
					t.Fatal("the fragment counter went back")
				}
			}
		}
	})
}

func TestASuccessorTakesThePlaceOfItsPredecessor(t *testing.T) {
	const (
		add    = `add_index_segment{name:"k" fields F1 BTREE `
		remove = `remove_index_segment{name:"k" data_unchanged:true `
		third  = `uuid{uuid:"a third segment."}`
	)
	base := after(t, fixture(t, "indexed13"),
		add+"FRESH covered_fragments{fragments F0}}; "+add+"OTHER covered_fragments{fragments F2}}")
	rewriteFirst := remove + "FRESH}; " + add + third + " covered_fragments{fragments F0}}"
	rewriteLast := remove + "OTHER}; " + add + `uuid{uuid:"a fourth segment"} covered_fragments{fragments F2}}`
	for actions, want := range map[string]string{
		rewriteFirst:                      "k {0} {0}; k {2} {2}",
		rewriteLast + "; " + rewriteFirst: "k {0} {0}; k {2} {2}",
		// One with other data is new, and comes last.
		strings.Replace(rewriteFirst, "data_unchanged:true", "", 1): "k {2} {2}; k {0} {0}",
	} {
		if got := summary(t, after(t, base, actions)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", actions, got)
		}
	}
}
