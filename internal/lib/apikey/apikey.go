// Package apikey fixes the form of API keys.
package apikey

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

const (
	prefix    = "hearth_"
	e2bPrefix = "e2b_"
	bytes     = 20
)

// New returns a fresh key.
func New() string {
	secret := make([]byte, bytes)
	_, _ = rand.Read(secret)
	return prefix + hex.EncodeToString(secret)
}

// From returns the key that a secret seed stands for.
func From(seed string) string {
	secret := sha256.Sum256([]byte(seed))
	return prefix + hex.EncodeToString(secret[:bytes])
}

// Hash is what is stored for a key, in either of its forms. A key is 160 random bits, so a fast hash is enough.
func Hash(key string) (hash [sha256.Size]byte, ok bool) {
	digits, ok := strings.CutPrefix(key, prefix)
	if !ok {
		digits, ok = strings.CutPrefix(key, e2bPrefix)
	}
	secret, err := hex.DecodeString(digits)
	return sha256.Sum256(secret), ok && err == nil && len(secret) == bytes
}

// E2B is the same key in the form that E2B's SDKs insist on.
func E2B(key string) string { return e2bPrefix + strings.TrimPrefix(key, prefix) }
