package everyday

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
)

// The sizes of input.
const (
	Small = "small"
	// Tenth shows how the time grows.
	Tenth = "tenth"
	Large = "large"
)

type size struct {
	name string
	// fileBytes is the size of the one file, and files the number in the folder.
	fileBytes, files float64
}

var sizes = []size{{Small, 4 << 10, 20}, {Tenth, 25.6 * (1 << 20), 190}, {Large, 256 << 20, 1900}}

// input is a file and a folder, on the host.
type input struct {
	name, file, folder string
	files              int
	// copies maps a place to where it has them.
	copies map[*place]string
}

func (r *run) makeInput(s size) (*input, error) {
	if s.name != Small {
		s.fileBytes *= r.Scale
		s.files *= r.Scale
	}
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], r.Seed)
	source := rand.NewChaCha8(seed)
	dir := filepath.Join(r.dir, s.name)
	in := &input{
		name: s.name, file: dir + "/file", folder: dir + "/folder", files: max(1, int(s.files)),
		copies: map[*place]string{},
	}
	if err := writeFolder(in.folder, in.files, source); err != nil {
		return nil, err
	}
	return in, writeText(in.file, int64(s.fileBytes), source)
}

// writeText writes random letters, because some interfaces carry only text.
func writeText(path string, size int64, source io.Reader) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	defer f.Close()
	random := make([]byte, min(size, 3<<18))
	for left := size; left > 0; {
		_, _ = source.Read(random) // it cannot fail
		text := base64.RawStdEncoding.AppendEncode(nil, random)
		for i := 79; i < len(text); i += 80 {
			text[i] = '\n'
		}
		n, err := f.Write(text[:min(left, int64(len(text)))])
		if err != nil {
			return err
		}
		left -= int64(n)
	}
	return f.Close()
}

// writeFolder makes a tree like a repository's: most files are small, and they average about 18 KiB.
func writeFolder(top string, files int, source *rand.ChaCha8) error {
	random := rand.New(source)
	folders := []string{top}
	for i := range files {
		dir := folders[random.IntN(len(folders))]
		if random.IntN(10) == 0 {
			dir = fmt.Sprint(dir, "/folder", i)
			folders = append(folders, dir)
		}
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		size := min(math.Exp(8.7+1.5*random.NormFloat64()), 2<<20)
		if err := writeText(fmt.Sprint(dir, "/file", i), int64(size), source); err != nil {
			return err
		}
	}
	return nil
}
