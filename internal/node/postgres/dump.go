package postgres

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
)

// Dump writes the database as of an exported snapshot to a file. It follows Find or Start.
func (s *Server) Dump(ctx context.Context, snapshot, file string) error {
	return s.runClient(ctx, "pg_dump", "--format=custom", "--compress=0", "--snapshot="+snapshot, "--file="+file)
}

// Load fills an empty database from a file that Dump has written, under this or an older version of Postgres.
func (s *Server) Load(ctx context.Context, file string) error {
	return s.runClient(ctx, "pg_restore", "--single-transaction", "--no-owner", file)
}

func (s *Server) runClient(ctx context.Context, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, filepath.Join(s.bin, program), append(args, "--dbname="+s.URL())...)
	cmd.Env = []string{"LC_ALL=C"}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, out)
	}
	return nil
}
