package service

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hearth-sandbox/hearth/internal/model"
)

// Grant gives the people of one of the provider's groups a role in a tenant.
type Grant struct {
	Group  string
	Role   Role
	Tenant string
}

// ParseGrants reads GROUP=ROLE and GROUP=ROLE@TENANT. A group's name may itself hold = and @.
func ParseGrants(texts []string) ([]Grant, error) {
	var grants []Grant
	for _, text := range texts {
		end := strings.LastIndex(text, "=")
		roleName, tenant, namesTenant := strings.Cut(strings.TrimSpace(text[end+1:]), "@")
		group := strings.TrimSpace(text[:max(end, 0)])
		if group == "" || namesTenant && tenant == "" || !tenantPath().MatchString(tenant) {
			return nil, fmt.Errorf("%q is not GROUP=ROLE or GROUP=ROLE@TENANT", text)
		}
		role, err := parseRole(roleName)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", text, err)
		}
		grants = append(grants, Grant{Group: group, Role: role, Tenant: tenant})
	}
	return grants, nil
}

// grantsFor returns those of a person's groups, the highest role first, and then the shortest path.
func grantsFor(all []Grant, groups []string) []Grant {
	own := slices.DeleteFunc(slices.Clone(all), func(g Grant) bool { return !slices.Contains(groups, g.Group) })
	slices.SortStableFunc(own, func(a, b Grant) int {
		return cmp.Or(cmp.Compare(b.Role, a.Role), cmp.Compare(len(a.Tenant), len(b.Tenant)))
	})
	return own
}

// chooseGrant takes the first that reaches the wanted tenant, if one is wanted.
func chooseGrant(own []Grant, wanted *string) (Grant, bool) {
	for _, g := range own {
		if wanted == nil || model.Within(*wanted, g.Tenant) {
			return g, true
		}
	}
	return Grant{}, false
}

// otherTenants lists those in which a person would have more than with the chosen grant.
func otherTenants(own []Grant, chosen Grant) (tenants []string) {
	for _, g := range own {
		isCovered := model.Within(g.Tenant, chosen.Tenant) && g.Role <= chosen.Role
		if !isCovered && !slices.Contains(tenants, g.Tenant) {
			tenants = append(tenants, g.Tenant)
		}
	}
	return tenants
}
