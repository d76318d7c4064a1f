package erofs

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"

	"github.com/hearth-sandbox/hearth/internal/lib/zero"
)

// Sum is the SHA-256 of an image in the order of writing, by which an earlier release named its layers.
func Sum(image io.Reader) ([]byte, error) {
	var first [BlockSize]byte
	if _, err := io.ReadFull(image, first[:]); err != nil {
		return nil, err
	}
	hash := sha256.New()
	rest, err := io.Copy(hash, image)
	if err != nil {
		return nil, err
	}
	plainSize := binary.Size(superblock{})
	header := first[superblockOffset:][:plainSize+binary.Size(featuresTail{})]
	if zero.All(header[plainSize:]) {
		header = header[:plainSize]
	}
	_, _ = hash.Write(header)
	clear(header)
	if !zero.All(first[:]) || rest%BlockSize != 0 {
		return nil, errors.New("it has bytes that its hash does not cover")
	}
	return hash.Sum(nil), nil
}
