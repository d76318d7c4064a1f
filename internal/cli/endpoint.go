package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hearth-sandbox/hearth/internal/node/datadir"
)

// endpoint is a server and a key for it.
type endpoint struct {
	URL string `json:"url"`
	Key string `json:"api_key"`
	// Session marks a key that a person got by signing in.
	Session bool `json:"session,omitempty"`
}

func localNode(dataDir string) (endpoint, error) {
	var info datadir.Info
	if err := datadir.ReadInfo(dataDir, &info); err != nil {
		return endpoint{}, err
	}
	key, err := datadir.ReadAdminKey(dataDir)
	return endpoint{URL: info.URL, Key: key}, err
}

// storedEndpoint is the saved login, unless there is none or --data-dir has named a node.
func storedEndpoint(cmd *cobra.Command) (endpoint, error) {
	if !cmd.Flags().Changed("data-dir") {
		saved, err := readLogin()
		if !errors.Is(err, fs.ErrNotExist) {
			return saved, err
		}
	}
	node, err := localNode(DataDir(cmd))
	if err != nil {
		return node, fmt.Errorf("%w; run `hearth login URL`, set HEARTH_URL and HEARTH_API_KEY, "+
			"or start a node with `hearth up`", err)
	}
	return node, nil
}

// Endpoint is --url and --api-key, or else those of the saved login or of the node in --data-dir.
func Endpoint(cmd *cobra.Command) (url, key string, _ error) {
	url = stringFlag(cmd, "url")
	key = stringFlag(cmd, "api-key")
	if url != "" && key != "" {
		return url, key, nil
	}
	stored, err := storedEndpoint(cmd)
	if url != "" && strings.TrimRight(url, "/") != stored.URL { // a stored key goes to no other server
		return "", "", errors.New("--url needs --api-key or HEARTH_API_KEY")
	}
	return stored.URL, cmp.Or(key, stored.Key), err
}
