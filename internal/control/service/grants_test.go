package service

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/model"
)

func TestGrantsAreRead(t *testing.T) {
	grants, err := ParseGrants([]string{"ops=admin", " dev@example.com = member@acme/ci", "cn=a,ou=b=viewer@x"})
	require.NoError(t, err)
	want := []Grant{{"ops", Admin, ""}, {"dev@example.com", Member, "acme/ci"}, {"cn=a,ou=b", Viewer, "x"}}
	assert.Equal(t, want, grants)
	for _, text := range []string{"", "ops", "admin", "=admin", "ops=", "ops=root", "ops=admin@", "ops=admin@Acme"} {
		_, err := ParseGrants([]string{text})
		assert.Error(t, err, text)
	}
}

func TestAPersonGetsOnlyWhatAGroupOfTheirsHas(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	groups, tenants := []string{"a", "b", "c", "d"}, []string{"", "x", "x/y", "z"}
	for range 2000 {
		var all []Grant
		for range random.IntN(6) {
			all = append(all, Grant{groups[random.IntN(4)], Viewer + Role(random.IntN(4)), tenants[random.IntN(4)]})
		}
		theirs, wanted := groups[:random.IntN(4)], tenants[random.IntN(4)]
		var best Role
		for _, g := range all {
			if slices.Contains(theirs, g.Group) && model.Within(wanted, g.Tenant) {
				best = max(best, g.Role)
			}
		}
		own := grantsFor(all, theirs)
		chosen, granted := chooseGrant(own, &wanted)
		require.Equal(t, best, chosen.Role, all)
		require.Equal(t, granted, slices.Contains(all, chosen))
		for _, other := range otherTenants(own, chosen) {
			next, _ := chooseGrant(own, &other)
			require.True(t, !granted || next != chosen, "an offer that leads nowhere: %v", all)
		}
	}
}

func TestAPersonCannotPassForAnotherActor(t *testing.T) {
	const keyID = "abcdefghij2345672345"
	for _, name := range []string{"system", "operator", "me", keyID, "ci/" + keyID, "a\nb"} {
		assert.Error(t, checkPersonName(name), name)
	}
	assert.NoError(t, checkPersonName("zoë@example.com"))
}
