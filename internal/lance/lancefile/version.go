package lancefile

import (
	"cmp"
	"fmt"

	"github.com/rowremap/remap/internal/errs"
)

// Version is a file format version; the value is its minor number.
//
// This file alone compares versions, which tools/plaincheck enforces. All other code asks what a version can do.
type Version int

// The formats that are supported.
const (
	V20 Version = iota
	V21
	V22

	// Newest can hold every type that any of the others can.
	Newest = V22
	// FirstWithBlobStructs is the oldest that can hold blobs of version 2.
	FirstWithBlobStructs = V22
)

func (v Version) String() string { return fmt.Sprintf("2.%d", int(v)) }

// VersionOf interprets the two numbers in a footer or in a manifest's data file entry.
func VersionOf(major, minor uint32) (Version, error) {
	switch {
	case major == 0 && minor == 3:
		return V20, nil
	case major == 2 && minor <= uint32(Newest):
		return Version(minor), nil
	case major == 0:
		return 0, errs.Unsupported("the legacy file format 0.1 is not supported")
	}
	return 0, errs.Unsupported("file format %d.%d is not supported, only 2.0, 2.1 and 2.2", major, minor)
}

// ParseVersion interprets a manifest's data format, such as "2.1".
func ParseVersion(text string) (Version, error) {
	var major, minor uint32
	if _, err := fmt.Sscanf(cmp.Or(text, "0.1"), "%d.%d", &major, &minor); err != nil {
		return 0, errs.Unsupported("file format %.20q is not supported, only 2.0, 2.1 and 2.2", text)
	}
	return VersionOf(major, minor)
}

// footerNumbers is the inverse of VersionOf for a footer.
func (v Version) footerNumbers() (major, minor uint16) {
	if v == V20 {
		return 0, 3
	}
	return 2, uint16(v)
}

// What changed with format 2.1.

// hasPageLayouts reports whether a page is described by a PageLayout, and has repetition and definition levels.
// Otherwise it is described by an ArrayEncoding.
func (v Version) hasPageLayouts() bool { return v >= V21 }

// ShapesHaveColumns reports whether each list and struct has a column of its own. Otherwise only leaves do.
func (v Version) ShapesHaveColumns() bool { return v < V21 }

// HasNullStructs reports whether a struct itself can be null.
func (v Version) HasNullStructs() bool { return v >= V21 }

// CompressesWholePages reports whether a read of one compressed value has to decompress all of its page.
func (v Version) CompressesWholePages() bool { return v < V21 }

// nullIsDictionaryEntry reports whether a null takes up one of a dictionary's keys. Otherwise the levels mark it.
func (v Version) nullIsDictionaryEntry() bool { return v < V21 }

// What came with format 2.2.

// HasBlobStructs reports whether a blob column may be a struct, of the extension type lance.blob.v2.
func (v Version) HasBlobStructs() bool { return v >= FirstWithBlobStructs }

// hasMapsAndStructVectors reports whether there are maps, and fixed-size lists of structs.
func (v Version) hasMapsAndStructVectors() bool { return v >= V22 }

// packsVariableMembers reports whether a packed struct may have members that are not plain numbers.
func (v Version) packsVariableMembers() bool { return v >= V22 }

// hasLargeChunks reports whether the sizes in a mini-block page take 32 bits, and not 16.
func (v Version) hasLargeChunks() bool { return v >= V22 }

// hasConstantPages reports whether a page of equal values may be stored as one. Every format does so for nulls.
func (v Version) hasConstantPages() bool { return v >= V22 }

// hasRunLengthLevels reports whether repetition and definition levels may be stored as runs.
func (v Version) hasRunLengthLevels() bool { return v >= V22 }

// has64BitDictionaries reports whether values of 64 bits may be given a dictionary, as those of 128 always may.
func (v Version) has64BitDictionaries() bool { return v >= V22 }

// compressesDictionaries reports whether the entries of a dictionary may be compressed.
func (v Version) compressesDictionaries() bool { return v >= V22 }
