package mcp

import (
	"fmt"
	"strings"
)

const maxEditBytes = 16 << 20

type editInput struct {
	Path string `json:"path" jsonschema:"Absolute, or from the home folder."`
	Old  string `json:"old_text" jsonschema:"The exact text to replace, with enough around it to be unique."`
	New  string `json:"new_text" jsonschema:"What takes its place."`
	All  bool   `json:"all,omitempty" jsonschema:"Replace every occurrence."`
	target
}

func editFile(c call, in editInput) (string, error) {
	// Models send several edits of one file at once.
	unlock, err := c.editing.Lock(c.ctx, c.caller.Tenant+" "+c.sandbox)
	if err != nil {
		return "", err
	}
	defer unlock()
	entry, file, err := c.download(in.Path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	before, err := readWhole(entry, file, maxEditBytes)
	if err != nil {
		return "", err
	}
	after, count, err := in.apply(string(before))
	if err != nil {
		return "", err
	}
	_, err = writeFile(c, writeInput{Path: in.Path, Content: after})
	return fmt.Sprintf("Replaced %d in %.4096s", count, entry.Path), err
}

func (in editInput) apply(text string) (edited string, count int, _ error) {
	if in.Old == "" {
		return "", 0, invalid("old_text is empty; use write_file for a new file")
	}
	if lines := strings.Count(text, "\n"); lines > 0 && lines == strings.Count(text, "\r\n") {
		toCRLF := strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n")
		in.Old = toCRLF.Replace(in.Old)
		in.New = toCRLF.Replace(in.New)
	}
	count = strings.Count(text, in.Old)
	switch {
	case count == 0:
		return "", 0, invalid("the file does not have old_text; its spaces and line ends must match too")
	case count > 1 && !in.All:
		return "", 0, invalid("the file has old_text %d times; give more of what is around it, or set all", count)
	case len(text)+count*(len(in.New)-len(in.Old)) > maxEditBytes:
		return "", 0, invalid("the file would have more than %d bytes", maxEditBytes)
	}
	return strings.ReplaceAll(text, in.Old, in.New), count, nil
}
