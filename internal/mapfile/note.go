package mapfile

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

const (
	labelColumn = "label"
	countsKey   = "lance:stable_partition:counts_buffer_index"
	// noteKey holds "1;SOURCES" or "1;SOURCES;TABLE_VERSION", where 1 is the
	// note's version and SOURCES is "ID:ROWS,ID:ROWS".
	noteKey     = "remap:sources"
	noteVersion = "1"
)

// Fragment is a source and its physical rows.
type Fragment struct {
	ID, Rows uint32
}

// Note is what we add to upstream's layout. A map that another tool wrote has the zero value.
type Note struct {
	Sources      []Fragment
	TableVersion uint64
}

// Schema returns the schema of a map whose counts lie in a global buffer.
func Schema(countsBuffer int, note Note) *pb.Schema {
	text := noteVersion + ";" + FormatFragments(note.Sources)
	if note.TableVersion != 0 {
		text += ";" + strconv.FormatUint(note.TableVersion, 10)
	}
	return &pb.Schema{
		Fields:   labelFields(),
		Metadata: map[string][]byte{countsKey: []byte(strconv.Itoa(countsBuffer)), noteKey: []byte(text)},
	}
}

func labelFields() []*pb.Field {
	return []*pb.Field{{Name: labelColumn, ParentId: -1, LogicalType: "uint16", Nullable: true, Encoding: 1}}
}

// parseNote takes the note of a map that has that many rows.
func parseNote(text string, rows uint64) (Note, error) {
	parts := strings.SplitN(text, ";", 3)
	if parts[0] != noteVersion {
		return Note{}, errs.Unsupported("version %.20q is not supported, only version %s", parts[0], noteVersion)
	}
	if len(parts) < 2 {
		return Note{}, errs.Corrupt("it lists no sources")
	}
	sources, err := ParseFragments(parts[1])
	if err != nil {
		return Note{}, errs.Corrupt("%s", err.Error())
	}
	if err := CheckIDs(len(sources), func(i int) uint32 { return sources[i].ID }); err != nil {
		return Note{}, errs.Corrupt("%s", err.Error())
	}
	note := Note{Sources: sources}
	if note.rows() != rows {
		return Note{}, errs.Corrupt("the sources have %d rows but the file has %d", note.rows(), rows)
	}
	if len(parts) == 3 {
		note.TableVersion, err = strconv.ParseUint(parts[2], 10, 64)
		if err != nil {
			return Note{}, errs.Corrupt("%.20q is no table version", parts[2])
		}
	}
	return note, nil
}

func (n Note) rows() (rows uint64) {
	for _, source := range n.Sources {
		rows += uint64(source.Rows)
	}
	return rows
}

// MaxFragmentID is the highest id that a fragment can have.
const MaxFragmentID = math.MaxUint32 - 1

// CheckIDs fails on an impossible or repeated id among those of n fragments.
func CheckIDs(n int, idOf func(i int) uint32) error {
	var seen map[uint32]bool // nil while the ids only rise
	var previous uint32
	for i := range n {
		id := idOf(i)
		if seen == nil && i > 0 && id <= previous {
			seen = make(map[uint32]bool, n)
			for earlier := range i {
				seen[idOf(earlier)] = true
			}
		}
		switch {
		case id > MaxFragmentID:
			return errs.Invalid("fragment id %d is above the highest, %d", id, MaxFragmentID)
		case seen == nil:
			previous = id
		case seen[id]:
			return errs.Invalid("fragment %d is listed twice", id)
		default:
			seen[id] = true
		}
	}
	return nil
}

// ParseFragments reads a list such as "0:4000,3:2500". It does not judge the ids.
func ParseFragments(list string) ([]Fragment, error) {
	fragments := []Fragment{}
	if strings.TrimSpace(list) == "" {
		return fragments, nil
	}
	for item := range strings.SplitSeq(list, ",") {
		idText, rowsText, _ := strings.Cut(item, ":")
		id, idErr := strconv.ParseUint(strings.TrimSpace(idText), 10, 32)
		rows, rowsErr := strconv.ParseUint(strings.TrimSpace(rowsText), 10, 32)
		if idErr != nil || rowsErr != nil {
			return nil, errs.Invalid("%.40q is not ID:ROWS with two whole numbers below 2^32", item)
		}
		fragments = append(fragments, Fragment{ID: uint32(id), Rows: uint32(rows)})
	}
	return fragments, nil
}

// FormatFragments is the inverse of [ParseFragments].
func FormatFragments(fragments []Fragment) string {
	items := make([]string, len(fragments))
	for i, fragment := range fragments {
		items[i] = fmt.Sprintf("%d:%d", fragment.ID, fragment.Rows)
	}
	return strings.Join(items, ",")
}
