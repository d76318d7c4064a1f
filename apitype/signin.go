package apitype

// SignInOptions says how people can sign in.
type SignInOptions struct {
	OIDC bool `json:"oidc"`
}

// SignInRequest begins a sign-in through the server's OpenID Connect provider.
type SignInRequest struct {
	// Server is its URL as the browser reaches it.
	Server string `json:"server"`
	// LoopbackPort is where a program waits for the browser. Without one the browser returns to the console.
	LoopbackPort int `json:"loopback_port,omitempty"`
}

// SignInAttempt is kept by the client while the browser is at URL. The browser returns with State and a code.
type SignInAttempt struct {
	URL      string `json:"url"`
	State    string `json:"state"`
	Verifier string `json:"verifier"`
}

// SessionRequest ends a sign-in.
type SessionRequest struct {
	Server   string `json:"server"`
	Code     string `json:"code"`
	Verifier string `json:"verifier"`
	// Tenant chooses among those that the person's groups lead to.
	Tenant *string `json:"tenant,omitempty"`
}

// Session is the key that a person has signed in for.
type Session struct {
	Key
	// OtherTenants are those in which another sign-in would give the person more.
	OtherTenants []string `json:"other_tenants,omitempty"`
}
