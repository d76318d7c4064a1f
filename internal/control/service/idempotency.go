package service

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/hearth-sandbox/hearth/internal/lib/ident"
)

func requestHash(parts ...any) string {
	canonical, _ := json.Marshal(parts)
	return fmt.Sprintf("%x", sha256.Sum256(canonical))
}

// newID is the same for every retry of a request that has an idempotency key.
func newID(c Caller, key string, request ...any) string {
	if key == "" {
		return ident.New()
	}
	return ident.From(c.Tenant, c.ownKey(key), requestHash(request...))
}
