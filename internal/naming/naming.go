// Package naming makes the names of what remap writes among Lance's files. Cleanup
// tells from a name alone that a file is ours, and which job wrote it.
package naming

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// Mark is the end of a job's id, in 12 hex digits. It is in the name of all that the job writes.
type Mark string

// MarkOf takes the id of a job, or any id that the job made.
func MarkOf(id uuid.UUID) Mark { return Mark(hex.EncodeToString(id[10:])) }

// NewMark is for work that has no id.
func NewMark() Mark { return MarkOf(uuid.New()) }

// NewID returns a fresh uuid.
func (m Mark) NewID() uuid.UUID { return m.IDOf([]byte(rand.Text())) }

// IDOf returns a uuid of version 8, which Lance does not make: 6 bytes from the
// content, 4 that check the others, and the mark.
func (m Mark) IDOf(content []byte) (id uuid.UUID) {
	sum := sha256.Sum256(content)
	mark, _ := hex.DecodeString(string(m)) // it was made here
	copy(id[:6], sum[:])
	copy(id[10:], mark)
	return signed(id)
}

func signed(id uuid.UUID) uuid.UUID {
	copy(id[6:10], "rmap")
	sum := sha256.Sum256(id[:])
	copy(id[6:10], sum[:])
	id[6], id[8] = id[6]&0x0f|0x80, id[8]&0x3f|0x80
	return id
}

// DataFile names a data file. Order, 8 hex digits, and group are the caller's to read back.
func (m Mark) DataFile(order string, group int) string {
	random := make([]byte, 12)
	_, _ = rand.Read(random) // it never fails
	return fmt.Sprintf("%x-%s-%d-%s.lance", random, order, group, m)
}

// DeletionID gives the id in the name of a deletion file, which has no room for a mark:
// 32 bits from the content, and 32 that check them.
func DeletionID(fragment, readVersion uint64, content []byte) uint64 {
	sum := sha256.Sum256(content)
	return signedDeletion(fragment, readVersion, binary.BigEndian.Uint64(sum[:]))
}

func signedDeletion(fragment, readVersion, id uint64) uint64 {
	sum := sha256.Sum256(fmt.Append(nil, "remap", fragment, readVersion, id>>32))
	return id>>32<<32 | uint64(binary.BigEndian.Uint32(sum[:]))
}

// TemporaryPrefix starts the name of a local file that is still being written, or of a scratch object in a bucket.
// Stock Lance passes over names that start with ".tmp" when it lists versions.
const TemporaryPrefix = ".tmp-remap-"

var (
	dataFile = regexp.MustCompile(`[0-9a-f]{24}-[0-9a-f]{8}-[0-9]+-([0-9a-f]{12})\.lance(\.part)?$`)
	anyUUID  = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
)

// IsSidecarFolder reports whether a name is that of the folder with the blobs of one of our data files.
func IsSidecarFolder(name string) bool { return dataFile.FindString(name+".lance") == name+".lance" }

// Read reports whether the name of a file or a folder is one of ours, and gives its mark if it has one.
func Read(name string) (mark Mark, ours bool) {
	temporary := strings.HasPrefix(name, TemporaryPrefix)
	if found := dataFile.FindStringSubmatch(name); found != nil && (temporary || found[0] == name && found[2] == "") {
		return Mark(found[1]), true
	}
	if IsSidecarFolder(name) {
		return Read(name + ".lance")
	}
	if id, err := uuid.Parse(anyUUID.FindString(name)); err == nil && signed(id) == id {
		// A copy that somebody made, such as NAME.bak, is theirs.
		rest := strings.TrimLeft(strings.Replace(name, id.String(), "", 1), "0123456789")
		return MarkOf(id), temporary || slices.Contains([]string{"", ".lance", ".perm", "-.txn"}, rest)
	}
	var fragment, readVersion, id uint64
	_, _ = fmt.Sscanf(name, "%d-%d-%d", &fragment, &readVersion, &id) // the name is made again from them
	ourDeletion := fmt.Sprintf("%d-%d-%d.bin", fragment, readVersion, signedDeletion(fragment, readVersion, id))
	return "", temporary || name == ourDeletion
}
