package layers

import (
	"bufio"
	"cmp"
	"io"

	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/klauspost/compress/gzip"

	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
)

const (
	gzipMagic   = "\x1f\x8b"
	bufferBytes = 256 << 10
)

// aheadLayer inflates while the converter works. The registry client would do each in turn,
// and with a slower gzip.
type aheadLayer struct{ partial.CompressedLayer }

// Compressed returns a gzip layer inflated, which the client then passes on as it is.
func (l aheadLayer) Compressed() (io.ReadCloser, error) {
	body, err := l.CompressedLayer.Compressed()
	if err != nil {
		return nil, err
	}
	r, w := io.Pipe()
	go func() {
		defer body.Close()
		buffered := bulk.NewWriter(w)
		err := inflate(buffered, bufio.NewReaderSize(body, bufferBytes))
		flushErr := buffered.Flush()
		_ = w.CloseWithError(cmp.Or(flushErr, err))
	}()
	return r, nil
}

// inflate goes by the content, since registries mislabel layers.
func inflate(to io.Writer, from *bufio.Reader) error {
	magic, err := from.Peek(len(gzipMagic))
	if err != nil && err != io.EOF {
		return err
	}
	if string(magic) != gzipMagic {
		return bulk.Copy(to, from)
	}
	inflated, err := gzip.NewReader(from)
	if err != nil {
		return err
	}
	return bulk.Copy(to, inflated)
}
