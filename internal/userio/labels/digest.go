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
	if _, err := io.Copy(hash, s.stored()); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}
