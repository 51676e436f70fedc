package view

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/view/aggregate"
)

// View is a definition with the columns of one snapshot.
type View struct {
	*Definition
	source *table.Snapshot
	layout *aggregate.Layout
	fields []field
	// key is the same for views whose state for a fragment is.
	key string
}

// field is a column, or a member of structs, whose name is then such as "a.b".
type field struct {
	name string
	*table.FieldColumn
}

func (f field) id() int32 { return f.Field.Field.Id }

// fieldsOf lists them with the columns first, so that a name with a dot in it wins over a member.
func fieldsOf(s *table.Snapshot) ([]field, error) {
	columns, err := s.Columns()
	if err != nil {
		return nil, err
	}
	var fields []field
	for _, t := range columns {
		fields = append(fields, field{t.Name(), table.FindField([]*array.Type{t}, t.Field.Id)})
	}
	// The list grows meanwhile, so that the members of members are reached too.
	for i := 0; i < len(fields); i++ {
		parent := fields[i]
		if parent.Field.Kind != array.Struct {
			continue
		}
		for _, member := range parent.Field.Children {
			fields = append(fields, field{parent.name + "." + member.Name(), table.FindField(columns, member.Field.Id)})
		}
	}
	return fields, nil
}

func indexByName(fields []field, name string) int {
	return slices.IndexFunc(fields, func(f field) bool { return f.name == name })
}

func indexByID(fields []field, id int32) int {
	return slices.IndexFunc(fields, func(f field) bool { return f.id() == id })
}

// Define makes a definition without targets.
func Define(s *table.Snapshot, name string, keys, aggregates []string) (*Definition, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	fields, err := fieldsOf(s)
	if err != nil {
		return nil, err
	}
	var calls []call
	for _, list := range aggregates {
		more, err := parseCalls(list)
		if err != nil {
			return nil, err
		}
		calls = append(calls, more...)
	}
	if len(calls) == 0 || len(calls) > maxAggregates || len(keys) > maxKeys {
		return nil, errs.Usage("a view takes 1 to %d aggregates, and up to %d keys", maxAggregates, maxKeys)
	}
	d := &Definition{Format: Format, Name: name, Columns: []Column{}, Keys: []int{}, Seen: s.Version()}
	for _, key := range keys {
		position, err := d.useColumn(s, fields, key)
		if err != nil {
			return nil, err
		}
		d.Keys = append(d.Keys, position)
	}
	for _, c := range calls {
		a := Aggregate{aggregate.Aggregate{Function: c.function, Input: aggregate.AllRows}, c.as}
		if c.column != "" {
			if a.Input, err = d.useColumn(s, fields, c.column); err != nil {
				return nil, err
			}
		}
		d.Aggregates = append(d.Aggregates, a)
	}
	names := d.AnswerNames()
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return nil, errs.Usage("the answer would have two columns named %.80q", name)
		}
	}
	return d, nil
}

// useColumn returns the position of a field in d.Columns, to which it adds the field on its first use.
func (d *Definition) useColumn(s *table.Snapshot, fields []field, name string) (int, error) {
	if at := slices.IndexFunc(d.Columns, func(c Column) bool { return c.Name == name }); at >= 0 {
		return at, nil
	}
	at := indexByName(fields, name)
	if at < 0 {
		var all []string
		for _, f := range fields[:min(len(fields), 30)] {
			all = append(all, strconv.Quote(f.name))
		}
		return 0, errs.Invalid("%s has no column %.80q; it has %s", s, name, strings.Join(all, ", "))
	}
	d.Columns = append(d.Columns, Column{Name: name, Type: fields[at].Field.Field.LogicalType, Field: fields[at].id()})
	return len(d.Columns) - 1, nil
}

func (c Column) current() string { return cmp.Or(c.Renamed, c.Name) }

func (d *Definition) callOf(a Aggregate) string {
	if a.Input == aggregate.AllRows {
		return "count(*)"
	}
	return fmt.Sprintf("%s(%s)", a.Function, d.Columns[a.Input].current())
}

// Describe returns the keys and the aggregates, with the current names of their columns.
func (d *Definition) Describe() (keys, aggregates []string) {
	keys = []string{}
	for _, key := range d.Keys {
		keys = append(keys, d.Columns[key].current())
	}
	for _, a := range d.Aggregates {
		text := d.callOf(a)
		if a.As != "" {
			text += " as " + a.As
		}
		aggregates = append(aggregates, text)
	}
	return keys, aggregates
}

// AnswerNames has those of the keys, and then those of the aggregates.
func (d *Definition) AnswerNames() []string {
	names, _ := d.Describe()
	for _, a := range d.Aggregates {
		names = append(names, cmp.Or(a.As, d.callOf(a)))
	}
	return names
}

// Source is the snapshot that the view is bound to.
func (v *View) Source() *table.Snapshot { return v.source }

// errUnfit marks a view that the columns of a snapshot do not fit.
var errUnfit = errors.New("drop the view, and create it again")

// Bind finds the view's columns in a snapshot, which need not have been committed.
func (d *Definition) Bind(ctx context.Context, s *table.Snapshot) (*View, error) {
	fields, err := fieldsOf(s)
	if err != nil {
		return nil, err
	}
	v := &View{Definition: new(*d), source: s, key: d.digest()}
	v.Columns, v.Targets = slices.Clone(d.Columns), slices.Clone(d.Targets)
	var inputs []aggregate.Input
	for i, c := range d.Columns {
		f, err := d.locate(ctx, s, fields, c)
		if err != nil {
			return nil, errs.At(err, "view %q", d.Name)
		}
		v.Columns[i].Field = f.id()
		v.Columns[i].Renamed = ""
		if f.name != c.Name {
			v.Columns[i].Renamed = f.name
		}
		v.fields = append(v.fields, f)
		v.key = fmt.Sprint(v.key, " ", f.id())
		inputs = append(inputs, aggregate.Input{Name: c.Name, Type: f.Field})
	}
	var aggregates []aggregate.Aggregate
	for _, a := range d.Aggregates {
		aggregates = append(aggregates, a.Aggregate)
	}
	v.layout, err = aggregate.NewLayout(inputs, d.Keys, aggregates)
	return v, err
}

// isEquivalent reports whether a new definition says the same, with the names that the columns have in a snapshot.
func (d *Definition) isEquivalent(ctx context.Context, s *table.Snapshot, other *Definition) bool {
	v, err := d.Bind(ctx, s)
	if err != nil {
		return false
	}
	for i := range v.Columns {
		v.Columns[i].Name = v.Columns[i].current()
	}
	return v.digest() == other.digest()
}

// locate goes by name. It follows a field id to another name only on proof, since Lance
// may give the id of a dropped column to a new one.
func (d *Definition) locate(ctx context.Context, s *table.Snapshot, fields []field, c Column) (field, error) {
	sameID := indexByID(fields, c.Field)
	at := indexByName(fields, c.Name)
	if renamed := indexByName(fields, c.current()); at < 0 || renamed >= 0 && renamed == sameID {
		at = renamed
	}
	if at < 0 && sameID >= 0 {
		renamed, err := c.wasRenamed(ctx, s, d.Seen)
		if err != nil {
			return field{}, err
		}
		if renamed {
			at = sameID
		}
	}
	if at < 0 {
		return field{}, errs.Invalid("%s has no column %q; %w", s, c.current(), errUnfit)
	}
	if now := fields[at].Field.Field.LogicalType; now != c.Type {
		return field{}, errs.Invalid("column %q is of type %s in %s, but the view was made for %s; %w",
			fields[at].name, now, s, c.Type, errUnfit)
	}
	return fields[at], nil
}

// wasRenamed walks from s towards another version, for as long as the column's field id stands for
// one and the same field, and reports whether that has one of the column's names on the way.
func (c Column) wasRenamed(ctx context.Context, s *table.Snapshot, towards uint64) (bool, error) {
	for s.Version() != towards {
		next, err := s.At(ctx, uint64(int64(s.Version())+int64(cmp.Compare(towards, s.Version()))))
		if errors.Is(err, fs.ErrNotExist) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
		later := s
		if towards > s.Version() {
			later = next
		}
		record, err := later.Transaction(ctx)
		if err != nil {
			return false, err
		}
		fields, err := fieldsOf(next)
		if err != nil {
			return false, err
		}
		at := indexByID(fields, c.Field)
		if at < 0 || record == nil || record.GetOverwrite() != nil || record.GetRestore() != nil {
			return false, nil
		}
		if fields[at].name == c.Name || fields[at].name == c.current() {
			return true, nil
		}
		s = next
	}
	return false, nil
}

// identity names the state of a fragment. The fragment's id is left out: its files say which
// rows it has, and a new fragment gets its id only when it is committed.
func (v *View) identity(fragment *pb.DataFragment) string {
	deletions := fragment.DeletionFile
	text := fmt.Appendf(nil, "%s rows %d deleted %d %d %d",
		v.key, fragment.PhysicalRows, deletions.GetReadVersion(), deletions.GetId(), deletions.GetNumDeletedRows())
	if inline := deletions.GetInline(); inline != nil {
		text = fmt.Appendf(text, " inline %x", sha256.Sum256(inline)) // no file name makes its id unique
	}
	for _, file := range fragment.Files {
		if table.IsLineageFile(file) {
			continue // it holds no column, and is added after a write task has computed the state
		}
		text = fmt.Appendf(text, " file %q", file.Path)
		for _, f := range v.fields {
			// A file stays in its fragment when some of its columns are replaced.
			for _, part := range array.Fields(f.Column) {
				text = strconv.AppendInt(append(text, ' '), int64(slices.Index(file.Fields, part.Id)), 10)
			}
		}
	}
	for _, overlay := range fragment.Overlays {
		text = fmt.Appendf(text, " overlay %q", overlay.DataFile.GetPath())
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}
