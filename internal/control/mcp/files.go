package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/runes"
)

const (
	maxTextBytes = 32 << 10
	// maxOffset bounds a read's cost, since an agent sends a file from its start.
	maxOffset = 256 << 20
	// maxImageBytes is 5 MiB in base64, which is the most that some models take.
	maxImageBytes = 3840 << 10
)

var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

type readInput struct {
	Path   string `json:"path" jsonschema:"Absolute, or from the home folder."`
	Offset int64  `json:"offset,omitempty" jsonschema:"The byte at which to start. Default: 0."`
	target
}

func readFile(c call, in readInput) (sdk.Content, error) {
	if in.Offset < 0 || in.Offset > maxOffset {
		return nil, invalid("offset must be from 0 to %d; use tail -c for more", maxOffset)
	}
	entry, download, err := c.download(in.Path)
	if err != nil {
		return nil, err
	}
	defer download.Close()
	file := bufio.NewReader(download)
	start, err := file.Peek(512)
	if err != nil && err != io.EOF {
		return nil, err
	}
	if kind := http.DetectContentType(start); slices.Contains(imageTypes, kind) {
		data, err := readWhole(entry, file, maxImageBytes)
		return &sdk.ImageContent{MIMEType: kind, Data: data}, err
	}
	text, err := readText(entry, file, in.Offset)
	return &sdk.TextContent{Text: text}, err
}

func (c call) download(path string) (entry wire.Entry, _ io.ReadCloser, _ error) {
	download, err := c.service.Begin(c.ctx, c.caller, c.sandbox, &wire.Request{Op: wire.OpRead, Path: path}, &entry)
	if err != nil {
		return entry, nil, err
	}
	return entry, download.Data(), nil
}

func readWhole(entry wire.Entry, file io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(data)) > limit {
		return nil, invalid("%.4096s has %d bytes, and this tool takes at most %d", entry.Path, entry.Size, limit)
	}
	return data, err
}

func readText(entry wire.Entry, file io.Reader, offset int64) (string, error) {
	skipped, err := io.CopyN(io.Discard, file, offset)
	if err == io.EOF {
		return "", invalid("the file has only %d bytes", skipped)
	}
	if err != nil {
		return "", err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxTextBytes+1))
	if err != nil {
		return "", err
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return "", invalid("%s is not text; it has %d bytes", entry.Path, entry.Size)
	}
	if len(data) <= maxTextBytes {
		return string(data), nil
	}
	data = runes.Prefix(data, maxTextBytes)
	return fmt.Sprintf("%s\n[cut: the file has %d bytes; read on with offset %d]",
		data, entry.Size, offset+int64(len(data))), nil
}

type writeInput struct {
	Path    string `json:"path" jsonschema:"Absolute, or from the home folder."`
	Content string `json:"content" jsonschema:"All of the file's new text."`
	target
}

func writeFile(c call, in writeInput) (string, error) {
	upload, err := c.service.Open(c.ctx, c.caller, c.sandbox, &wire.Request{Op: wire.OpWrite, Path: in.Path})
	if err != nil {
		return "", err
	}
	var entry wire.Entry
	err = upload.Upload(strings.NewReader(in.Content), &entry)
	return fmt.Sprintf("Wrote %d bytes to %.4096s", entry.Size, entry.Path), err
}

type listInput struct {
	Path  string `json:"path,omitempty" jsonschema:"Absolute, or from the home folder, which is the default."`
	Depth int    `json:"depth,omitempty" jsonschema:"How many levels to list. Default: 1."`
	target
}

func listFiles(c call, in listInput) (string, error) {
	req := &wire.Request{Op: wire.OpReadDir, Path: cmp.Or(in.Path, "."), Depth: in.Depth}
	entries, err := c.service.ReadDir(c.ctx, c.caller, c.sandbox, req)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	for i, e := range entries {
		line := describeEntry(e)
		if text.Len()+len(line) > maxTextBytes {
			fmt.Fprintf(&text, "[cut: %d more entries]", len(entries)-i)
			break
		}
		text.WriteString(line)
	}
	return cmp.Or(text.String(), "[the folder is empty]"), nil
}

func describeEntry(e wire.Entry) string {
	switch {
	case e.Target != "":
		return e.Path + " -> " + e.Target + "\n"
	case e.Dir:
		return e.Path + "/\n"
	}
	return fmt.Sprintf("%s\t%d\n", e.Path, e.Size)
}
