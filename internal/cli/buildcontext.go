package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"unicode/utf8"

	"github.com/moby/patternmatcher/ignorefile"

	"github.com/hearth-sandbox/hearth/internal/lib/archive"
)

// firstExisting returns the last name if none of the others exists.
func firstExisting(names ...string) string {
	for _, name := range names {
		if _, err := os.Stat(name); err == nil {
			return name
		}
	}
	return names[len(names)-1]
}

func findDockerfile(dir string) string {
	usual := filepath.Join(dir, "Dockerfile")
	return firstExisting(usual, filepath.Join(dir, "dockerfile"), filepath.Join(dir, "Containerfile"), usual)
}

// findIgnoreFile prefers the one that belongs to the Dockerfile, as Docker does.
func findIgnoreFile(dir, dockerfile string) string {
	return firstExisting(dockerfile+".dockerignore", filepath.Join(dir, ".dockerignore"))
}

// isText is false for UTF-16 that has no byte order mark, and for a legacy encoding.
func isText(data []byte) bool { return utf8.Valid(data) && !bytes.ContainsRune(data, 0) }

func readDockerfile(name string, stdin io.Reader) (string, error) {
	read := readTextFile
	if name == "-" {
		read = func(string) ([]byte, error) { return readText(stdin) }
	}
	text, err := read(name)
	if err != nil {
		return "", err
	}
	if len(text) == 0 || !isText(text) {
		return "", fmt.Errorf("%s is empty, or is not UTF-8 text", name)
	}
	return string(text), nil
}

func readIgnoreFile(name string) (*archive.Filter, error) {
	text, err := readTextFile(name)
	if err != nil && !os.IsNotExist(err) {
		return nil, err
	}
	if !isText(text) { // its patterns would match nothing, and what they name would be sent
		return nil, errors.New("it is not UTF-8 text")
	}
	patterns, err := ignorefile.ReadAll(bytes.NewReader(bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))))
	if err != nil {
		return nil, err
	}
	return archive.Dockerignore(patterns)
}

// archiveContext archives a folder, less what ignoreFile names, if that exists.
func archiveContext(dir, ignoreFile string, to io.Writer) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	ignore, err := readIgnoreFile(ignoreFile)
	if err != nil {
		return fmt.Errorf("%s: %w", ignoreFile, err)
	}
	w := archive.NewWriter(to)
	if err := w.AddTree(dir, ignore); err != nil {
		return err
	}
	return w.Close()
}
