package cli

import (
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/hearth-sandbox/hearth/client"
)

func browserCommand() *cobra.Command {
	life := seconds(24 * 3600)
	cmd := connected("browser ID", "Print the address at which Playwright can drive a sandbox's Chromium",
		cobra.ExactArgs(1), func(cmd *cobra.Command, c *client.Client, args []string) error {
			req := client.BrowserRequest{ExpiresSeconds: new(life.whole())}
			browser, err := c.OpenBrowser(cmd.Context(), args[0], req)
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), browser.CDPURL)
			return nil
		})
	cmd.Flags().Var(&life, "expires", "how long the address works, such as 10m")
	return cmd
}

func screenCommand() *cobra.Command {
	return group("screen", "See and use the screen of a desktop sandbox",
		connected("save ID FILE", "Save the screen as a PNG; - is standard output", cobra.ExactArgs(2), saveScreen),
		pointerCommand("move", "ID X Y", "Move the pointer", 2),
		pointerCommand("click", "ID X Y", "Click", 2),
		pointerCommand("drag", "ID X Y TO_X TO_Y", "Drag from one point to another", 4),
		pointerCommand("scroll", "ID X Y", "Turn the wheel", 2),
		connected("type ID TEXT", "Type text", cobra.ExactArgs(2),
			func(cmd *cobra.Command, c *client.Client, args []string) error {
				return c.UseScreen(cmd.Context(), args[0], client.ScreenAction{Type: "type", Text: args[1]})
			}),
		connected("key ID KEY...", "Press keys, such as Enter or ctrl+l", cobra.MinimumNArgs(2),
			func(cmd *cobra.Command, c *client.Client, args []string) error {
				var actions []client.ScreenAction
				for _, key := range args[1:] {
					actions = append(actions, client.ScreenAction{Type: "key", Key: key})
				}
				return c.UseScreen(cmd.Context(), args[0], actions...)
			}),
	)
}

func saveScreen(cmd *cobra.Command, c *client.Client, args []string) error {
	picture, err := c.Screenshot(cmd.Context(), args[0])
	if err != nil {
		return err
	}
	if args[1] == "-" {
		_, err = cmd.OutOrStdout().Write(picture)
		return err
	}
	return os.WriteFile(args[1], picture, 0o666)
}

func pointerCommand(kind, usage, summary string, coordinates int) *cobra.Command {
	action := client.ScreenAction{Type: kind}
	cmd := connected(kind+" "+usage, summary, cobra.ExactArgs(1+coordinates),
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			for i, field := range []**int{&action.X, &action.Y, &action.ToX, &action.ToY}[:coordinates] {
				pixels, err := strconv.Atoi(args[1+i])
				if err != nil {
					return fmt.Errorf("%q is not a number of pixels", args[1+i])
				}
				*field = &pixels
			}
			return c.UseScreen(cmd.Context(), args[0], action)
		})
	switch kind {
	case "click":
		cmd.Flags().IntVar(&action.Count, "count", 1, "2 for a double click")
		fallthrough
	case "drag":
		cmd.Flags().StringVar(&action.Button, "button", "left", "left, middle or right")
	case "scroll":
		cmd.Flags().IntVar(&action.DX, "dx", 0, "notches to the right")
		cmd.Flags().IntVar(&action.DY, "dy", 0, "notches down")
	}
	return cmd
}
