// Package backup is the file that `hearth backup` writes: one zstd stream of tar archives, with paths as in a data
// folder. It uses GNU tar, because archive/tar cannot write holes.
package backup

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"

	"github.com/klauspost/compress/zstd"
)

// Writer writes a backup. It must be closed, or the file is refused as cut short.
type Writer struct{ *zstd.Encoder }

// NewWriter favours speed, since a volume waits for it.
func NewWriter(to io.Writer) (Writer, error) {
	encoder, err := zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedFastest))
	return Writer{encoder}, err
}

// Add archives what dir has under name, below prefix. Neither may be a user's text.
func (w Writer) Add(ctx context.Context, dir, name, prefix string) error {
	cmd := exec.CommandContext(ctx, "tar", "--create", "--file=-", "--format=posix", "--sparse", "--numeric-owner",
		"--blocking-factor=512", "--transform=flags=rh;s,^,"+prefix+"/,", "--directory", dir, "--", name)
	cmd.Stdout = w
	err := run(cmd)
	// tar reports a file as changed if it has only lost one of its names, or is an upload that has not ended.
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return nil
	}
	return err
}

// Extract fails for a file that is damaged or cut short, but only once it has read that far.
func Extract(ctx context.Context, from io.Reader, dir string) error {
	file := bufio.NewReader(from)
	if _, err := file.Peek(1); err == io.EOF {
		return errors.New("the file is empty, and so is not a backup")
	}
	decoder, err := zstd.NewReader(file)
	if err != nil {
		return err
	}
	defer decoder.Close()
	cmd := exec.CommandContext(ctx, "tar", "--extract", "--file=-", "--ignore-zeros", "--numeric-owner",
		"--same-permissions", "--directory", dir)
	cmd.Stdin = struct{ io.Reader }{decoder} // so that the decoder keeps its error
	tarErr := run(cmd)
	if _, err := decoder.Read(make([]byte, 1)); err != nil && err != io.EOF {
		return fmt.Errorf("the file is not a whole backup: %w", err)
	}
	return tarErr
}

func run(tar *exec.Cmd) error {
	var said bytes.Buffer
	tar.Stderr = &said
	tar.Env = []string{"LC_ALL=C"}
	if err := tar.Run(); err != nil {
		return fmt.Errorf("tar: %w: %.1000s", err, &said)
	}
	return nil
}
