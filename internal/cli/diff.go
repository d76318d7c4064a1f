package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hearth-sandbox/hearth/client"
)

func diffCommand() *cobra.Command {
	var user string
	var folder client.FolderOptions
	var asJSON bool
	cmd := connected("diff ID:PATH --since SNAPSHOT",
		"List what has been added, modified and deleted in a folder since a snapshot", cobra.ExactArgs(1),
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			dir, isRemote := parseRemote(args[0], user)
			if !isRemote {
				return errors.New("name a folder as ID:PATH")
			}
			changes, err := c.FileChanges(cmd.Context(), dir, folder)
			if err != nil {
				return err
			}
			if asJSON {
				return PrintJSON(cmd, changes)
			}
			for _, change := range changes {
				fmt.Fprintf(cmd.OutOrStdout(), "%-8s  %s\n", quoteIfOdd(change.Kind), quoteIfOdd(change.Path))
			}
			return nil
		})
	cmd.Flags().StringVar(&folder.Since, "since", "", "the snapshot to compare with")
	_ = cmd.MarkFlagRequired("since")
	cmd.Flags().StringVarP(&user, "user", "u", "", "the user at whose home a relative path starts")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	addExclude(cmd, &folder)
	return cmd
}

// quoteIfOdd keeps a guest's text from moving the cursor, or from passing for another line.
func quoteIfOdd(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
