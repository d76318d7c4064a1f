package egress

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
)

func TestWhichHostARefusalOffers(t *testing.T) {
	for to, want := range map[target]string{
		{name: "pypi.org"}:                                    "pypi.org",
		{name: "pypi.org", port: 443}:                         "pypi.org",
		{name: "pypi.org", port: 80}:                          "pypi.org",
		{name: "github.com", port: 22}:                        "github.com:22",
		{addr: netip.MustParseAddr("203.0.113.9"), port: 443}: "203.0.113.9:443",
		{addr: netip.MustParseAddr("2001:db8::1"), port: 80}:  "[2001:db8::1]:80",
		{name: "*.com"}:                                       "",
		{name: "*.example.com", port: 443}:                    "",
		{name: "0.0.0.0/0"}:                                   "",
		{name: "<img src=x onerror=alert>."}:                  "",
		{port: 443}:                                           "",
	} {
		assert.Equal(t, want, to.entry(), to)
	}
	assert.True(t, (&layer{owner: ownPolicy}).refusal(nil).byOwner)
	assert.False(t, (&layer{owner: `the policy of tenant "acme"`}).refusal(nil).byOwner)
}

func TestAllowOpensOneHostAndNoOther(t *testing.T) {
	names := []string{"a.test", "b.test", "x.a.test", "y.a.test"}
	entries := append([]string{"*.a.test", "a.test:443"}, names...)
	random := rand.New(rand.NewPCG(5, 6))
	some := func() (list []string) {
		for range random.IntN(3) {
			list = append(list, entries[random.IntN(len(entries))])
		}
		return list
	}
	reaches := func(n apitype.Network, name string) bool {
		policy, err := Compile(&n)
		require.NoError(t, err)
		return policy.toName(target{name: name, port: 443}, withTLS, true).action != refuse
	}
	for range 2000 {
		before := apitype.Network{Default: []string{"", "allow", "deny"}[random.IntN(3)], Allow: some(), Deny: some()}
		host := names[random.IntN(len(names))]
		after, err := Allow(before, host)
		if err != nil {
			assert.ErrorContains(t, err, `"*.a.test" covers more`)
			continue
		}
		for _, name := range names {
			want := name == host || reaches(before, name)
			assert.Equal(t, want, reaches(after, name), "%s: %v, %s", name, before, host)
		}
	}
}
