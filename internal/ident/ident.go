// Package ident makes the random names of sandboxes and other objects.
package ident

import (
	"crypto/rand"
	"strings"
)

const length = 20

// New returns 100 random bits in a form that is safe in a hostname, a path and a notification.
func New() string { return strings.ToLower(rand.Text()[:length]) }

// Valid reports whether New could have returned s.
func Valid(s string) bool {
	return len(s) == length && strings.Trim(s, "abcdefghijklmnopqrstuvwxyz234567") == ""
}
