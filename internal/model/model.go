// Package model has the types that the control plane stores and that hosts work with. It knows no database.
package model

import (
	"strings"
	"unicode"

	"github.com/hearth-sandbox/hearth/internal/lib/redact"
)

// Actor is who did something, for the audit log.
type Actor struct {
	Name      string `json:"actor"`
	Address   string `json:"address,omitempty"`
	RequestID string `json:"request_id,omitempty"`
}

// System is the actor for what Hearth does on its own.
var System = Actor{Name: "system"}

// Within reports whether tenant is scope or lies below it.
func Within(tenant, scope string) bool {
	return scope == "" || tenant == scope || strings.HasPrefix(tenant, scope+"/")
}

// Scope is what a caller may reach: a subtree, and within it only one owner's things if Owner is set.
type Scope struct{ Tenant, Owner string }

// Covers reports whether the scope reaches what that owner has in that tenant.
func (s Scope) Covers(tenant, owner string) bool {
	return Within(tenant, s.Tenant) && (s.Owner == "" || s.Owner == owner)
}

// Printable makes text that a user, a guest or a runtime wrote fit for the database and for a reply.
// That includes masking the credentials in it.
func Printable(text string) string {
	text = strings.ToValidUTF8(redact.Prefix(text, 4096), "?")
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
