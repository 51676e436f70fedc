package labels

import (
	"encoding/hex"
	"io"

	"github.com/zeebo/xxh3"
)

// Destinations is the highest label plus one.
func (s *Spool) Destinations() int { return int(s.highest) + 1 }

// Digest is the same for the same entries, whatever format they came in.
func (s *Spool) Digest() (string, error) {
	hash := xxh3.New128()
	_, err := io.Copy(hash, io.NewSectionReader(s.file, 0, 3*int64(s.entries)))
	return hex.EncodeToString(hash.Sum(nil)), err
}
