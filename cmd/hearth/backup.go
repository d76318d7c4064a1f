package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hearth-sandbox/hearth/internal/cli"
	"github.com/hearth-sandbox/hearth/internal/lib/durable"
	"github.com/hearth-sandbox/hearth/internal/node"
)

// fileCommand has a context that ends at a signal, so that run can clean up.
func fileCommand(use, summary string, run func(cmd *cobra.Command, file string) error) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: summary, Args: cobra.ExactArgs(1), GroupID: cli.ServerGroup}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if os.Geteuid() != 0 {
			return errors.New("this must run as root, on the node's machine")
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
		defer stop()
		cmd.SetContext(ctx)
		return run(cmd, args[0])
	}
	return cmd
}

func backupCommand() *cobra.Command {
	return fileCommand("backup FILE", "Copy the node, running sandboxes included, to a file or to -", backUp)
}

func backUp(cmd *cobra.Command, path string) error {
	var saved int
	write := func(to *os.File) (err error) {
		saved, err = node.Backup(cmd.Context(), cli.DataDir(cmd), to, logger)
		return err
	}
	var err error
	if path == "-" {
		err = write(os.Stdout)
	} else {
		err = replaceFile(path, write)
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(),
		"The backup is whole, with %d running sandboxes. It has the node's keys, so keep it secret.\n", saved)
	return nil
}

// replaceFile leaves an earlier file as it is unless the new one is whole. Only its owner can read the new one.
func replaceFile(path string, write func(*os.File) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a file; give - to write to standard output", path)
	}
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".partial")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if err := write(f); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	return durable.Rename(f.Name(), path)
}

func restoreCommand() *cobra.Command {
	return fileCommand("restore FILE", "Fill an empty data folder from a backup in a file or in -", restore)
}

func restore(cmd *cobra.Command, path string) (err error) {
	from := os.Stdin
	if path != "-" {
		from, err = os.Open(path)
	}
	if err != nil {
		return err
	}
	defer from.Close()
	restored, err := node.Restore(cmd.Context(), cli.DataDir(cmd), from, logger)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	fmt.Fprintf(out, "Restored into %s; `hearth up` starts it. The %d sandboxes that were running are suspended.\n",
		cli.DataDir(cmd), restored.Suspended)
	if restored.Lost > 0 {
		fmt.Fprintf(out, "%d more began during the backup, or ran a build, and are lost.\n", restored.Lost)
	}
	return nil
}
