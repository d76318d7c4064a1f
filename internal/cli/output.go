package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/hearth-sandbox/hearth/client"
)

// PrintJSON writes v to standard output.
func PrintJSON(cmd *cobra.Command, v any) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	return encoder.Encode(v)
}

// listing builds a command that prints a table, JSON with --json, or only names with --quiet.
func listing[T any](use, summary string, args cobra.PositionalArgs, header string, row func(T) []any,
	fetch func(*cobra.Command, *client.Client, []string) ([]T, error),
) *cobra.Command {
	var asJSON, quiet bool
	cmd := connected(use, summary, args, func(cmd *cobra.Command, c *client.Client, args []string) error {
		items, err := fetch(cmd, c, args)
		if err != nil {
			return err
		}
		if asJSON {
			return PrintJSON(cmd, append([]T{}, items...))
		}
		if quiet {
			for _, item := range items {
				printRow(cmd.OutOrStdout(), row(item)[:1])
			}
			return nil
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, strings.ReplaceAll(header, " ", "\t"))
		for _, item := range items {
			printRow(table, row(item))
		}
		return table.Flush()
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the first column, with no header")
	cmd.MarkFlagsMutuallyExclusive("json", "quiet")
	return cmd
}

// allPages follows a listing's cursor to its end.
func allPages[T any](fetch func(cursor string) ([]T, string, error)) (all []T, _ error) {
	for cursor := ""; ; {
		page, next, err := fetch(cursor)
		all = append(all, page...)
		if err != nil || next == "" {
			return all, err
		}
		cursor = next
	}
}

// printRow drops control characters, since some cells come from guests and would reach a terminal.
func printRow(w io.Writer, cells []any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if t, ok := cell.(time.Time); ok {
			cell = t.Local().Format(time.DateTime)
		}
		texts[i] = strings.Join(strings.FieldsFunc(fmt.Sprint(cell), unicode.IsControl), " ")
	}
	fmt.Fprintln(w, strings.Join(texts, "\t"))
}

func orNever(t *time.Time) any {
	if t == nil {
		return "never"
	}
	return *t
}

// printStream copies a reply to standard output.
func printStream(cmd *cobra.Command, open func() (io.ReadCloser, error)) error {
	body, err := open()
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.Copy(cmd.OutOrStdout(), body)
	return err
}
