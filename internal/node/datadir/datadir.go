// Package datadir reads what a node keeps in its data folder for the commands that run beside it.
package datadir

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// The files of a data folder.
const (
	InfoFile      = "node.json"
	AdminKeyFile  = "admin.key"
	masterKeyFile = "master.key"
)

// AdminKeyAdvice is the way back for an operator whose key has been revoked.
const AdminKeyAdvice = "for a new one, delete admin.key in the data folder or change --admin-key, and restart"

// Info is the part of node.json that client commands use. Package node defines the whole.
type Info struct {
	URL     string `json:"url"`
	Options struct {
		DataDir       string
		DatabaseURL   string
		MasterKeyFile string
	} `json:"options"`
}

// ReadInfo decodes node.json into info. The error for a folder that no node has used is fs.ErrNotExist.
func ReadInfo(dir string, info any) error {
	path := filepath.Join(dir, InfoFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("no node has run in %s: %w", dir, fs.ErrNotExist)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	if err := json.Unmarshal(data, info); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}

// ReadAdminKey returns the key that the folder's node made for its operator.
func ReadAdminKey(dir string) (string, error) {
	key, err := os.ReadFile(filepath.Join(dir, AdminKeyFile))
	return strings.TrimSpace(string(key)), err
}

// MasterKeyPath is the file that --master-key-file has named, or else the folder's own.
func MasterKeyPath(dir, named string) string { return cmp.Or(named, filepath.Join(dir, masterKeyFile)) }
