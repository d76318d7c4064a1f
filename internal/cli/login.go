package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hearth-sandbox/hearth/client"
)

// loginPath fails with fs.ErrNotExist for a process that has no home, and so no login.
func loginPath() (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", errors.Join(err, fs.ErrNotExist)
	}
	return filepath.Join(dir, "hearth", "login.json"), nil
}

func readLogin() (saved endpoint, _ error) {
	path, err := loginPath()
	if err != nil {
		return saved, err
	}
	text, err := readTextFile(path)
	if err != nil {
		return saved, err
	}
	if err := json.Unmarshal(text, &saved); err != nil {
		return saved, fmt.Errorf("read %s: %w; run `hearth login` again", path, err)
	}
	return saved, nil
}

// writeLogin replaces the file, so that only its owner can read it whatever mode it had.
func writeLogin(path string, login endpoint) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), "login")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	writeErr := json.NewEncoder(f).Encode(login)
	closeErr := f.Close()
	if err := errors.Join(writeErr, closeErr); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

func loginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "login [URL]", Short: "Sign in to a server in a browser, or with a key from standard input",
		Args: cobra.MaximumNArgs(1), RunE: logIn,
	}
	cmd.Flags().Bool("sso", false, "sign in through the server's provider (default: if it has one, at a terminal)")
	return cmd
}

func logIn(cmd *cobra.Command, args []string) error {
	path, err := loginPath()
	if err != nil {
		return err
	}
	login, err := askLogin(cmd, args)
	if err != nil {
		return err
	}
	c, err := client.New(login.URL, login.Key)
	if err != nil {
		return err
	}
	defer c.Close()
	// Every role may make this call, on every release.
	if _, err := c.List(cmd.Context(), client.ListOptions{Limit: 1}); err != nil {
		return fmt.Errorf("log in to %s: %w", login.URL, err)
	}
	if err := writeLogin(path, login); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Logged in to %s. The key is in %s.\n", login.URL, path)
	return nil
}

// askLogin takes --api-key only for the server that --url names, since both may be left over in the environment.
func askLogin(cmd *cobra.Command, args []string) (_ endpoint, err error) {
	flagged := strings.TrimRight(stringFlag(cmd, "url"), "/")
	login := endpoint{URL: flagged, Key: stringFlag(cmd, "api-key")}
	if len(args) == 1 {
		login.URL = strings.TrimRight(args[0], "/")
	}
	if login.URL == "" {
		return login, errors.New("name the server, as in `hearth login https://hearth.example.com`")
	}
	hasKey := login.Key != "" && (flagged == "" || flagged == login.URL)
	switch {
	case wantsSignIn(cmd, login.URL, hasKey):
		login.Key, err = signIn(cmd, login.URL)
		login.Session = true
	case !hasKey:
		login.Key, err = readSecret(cmd, "API key")
	}
	return login, err
}

func logoutCommand() *cobra.Command {
	return &cobra.Command{
		Use: "logout", Short: "Forget the saved login; a session ends, and a key stays valid", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			path, err := loginPath()
			if err != nil {
				return err
			}
			saved, _ := readLogin() // a file that cannot be read is removed all the same
			if err := os.RemoveAll(path); err != nil || !saved.Session {
				return err
			}
			return endSession(cmd.Context(), saved)
		},
	}
}
