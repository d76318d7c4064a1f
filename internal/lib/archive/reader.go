package archive

import (
	"archive/tar"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// maxPadding is well above the zeros with which tar fills its last record.
const maxPadding = 1 << 20

var errCutShort = invalid("the archive was cut short")

func invalid(format string, args ...any) error {
	return fault.New(apitype.CodeInvalid, format, args...)
}

// endless turns the end of a stream into an error. Package tar takes an end between two entries for the archive's.
type endless struct{ io.Reader }

func (e endless) Read(p []byte) (int, error) {
	n, err := e.Reader.Read(p)
	if err == io.EOF && n > 0 {
		return n, nil
	}
	if err == io.EOF || err == io.ErrUnexpectedEOF {
		return n, errCutShort
	}
	return n, err
}

// Read passes visit each entry that is wanted. Its name, and a hard link's target, are clean and lead nowhere above
// the archive's top, which is called ".". An archive that lacks its end is an error.
func Read(from io.Reader, filter *Filter, visit func(h *tar.Header, content io.Reader) error) error {
	r := tar.NewReader(endless{from})
	for {
		h, err := r.Next()
		if err == io.EOF {
			_, err := io.Copy(io.Discard, io.LimitReader(from, maxPadding)) // the sender may yet report a failure
			return err
		}
		if errors.Is(err, tar.ErrHeader) || errors.Is(err, tar.ErrFieldTooLong) {
			return invalid("the archive is not a plain tar; if it is compressed, decompress it first")
		}
		if err != nil {
			return err
		}
		if h.Typeflag == tar.TypeXGlobalHeader { // git writes one
			continue
		}
		if err := cleanNames(h); err != nil {
			return err
		}
		ignored, err := filter.Ignores(h.Name)
		if err != nil {
			return err
		}
		if ignored {
			continue
		}
		if err := visit(h, r); err != nil {
			return err
		}
	}
}

func cleanNames(h *tar.Header) (err error) {
	h.Name, err = cleanName(h.Name)
	if err != nil {
		return err
	}
	if h.Name == "." && h.Typeflag != tar.TypeDir {
		return invalid("the archive's top is not a folder")
	}
	if h.Typeflag == tar.TypeLink {
		h.Linkname, err = cleanName(h.Linkname)
	}
	return err
}

// cleanName drops a leading slash, as tar does.
func cleanName(name string) (string, error) {
	const maxNameBytes = 4096
	if len(name) > maxNameBytes {
		return "", invalid("the archive has a name of over %d bytes: %.200q", maxNameBytes, name)
	}
	if slices.Contains(strings.Split(name, "/"), "..") {
		return "", invalid("the archive has the name %.200q, which may lead out of its folder", name)
	}
	return path.Clean("./" + name), nil
}
