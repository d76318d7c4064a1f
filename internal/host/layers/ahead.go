package layers

import (
	"bufio"
	"cmp"
	"errors"
	"io"

	"github.com/klauspost/readahead"

	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/klauspost/compress/gzip"

	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
)

const (
	gzipMagic   = "\x1f\x8b"
	bufferBytes = 256 << 10
	// maxAheadBytes keeps the link busy through the parts of a layer that are slow to inflate.
	maxAheadBytes = 32 << 20
)

// aheadLayer downloads, inflates and converts side by side. The registry client would do each in turn,
// and with a slower gzip.
type aheadLayer struct{ partial.CompressedLayer }

// Compressed returns a gzip layer inflated, which the client then passes on as it is.
func (l aheadLayer) Compressed() (io.ReadCloser, error) {
	size, err := l.Size()
	if err != nil {
		return nil, err
	}
	body, err := l.CompressedLayer.Compressed()
	if err != nil {
		return nil, err
	}
	buffers := 2 + min(max(size, 0), maxAheadBytes)/bufferBytes
	downloaded, err := readahead.NewReaderSize(body, int(buffers), bufferBytes)
	if err != nil {
		return nil, errors.Join(err, body.Close())
	}
	r, w := io.Pipe()
	go func() {
		defer downloaded.Close()
		defer body.Close() // first, since the other waits for a read
		buffered := bulk.NewWriter(w)
		err := inflate(buffered, bufio.NewReaderSize(downloaded, bufferBytes))
		_ = w.CloseWithError(cmp.Or(buffered.Flush(), err))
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
