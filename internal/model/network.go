package model

import "time"

// PackageCache is a tenant that has one. Turning it off and on gives it another ID.
type PackageCache struct{ Tenant, ID string }

// Token is a credential that the control plane has minted. Its times count from its arrival, since clocks differ.
type Token struct {
	Value              string
	RenewIn, ExpiresIn time.Duration
}

// SecretRef is a secret's name, as the sandboxes of one owner in one tenant mean it. Owner may be empty.
type SecretRef struct{ Tenant, Owner, Name string }
