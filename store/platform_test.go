package store_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/platform"
)

func randomPlatform(random *rand.Rand) platform.Platform {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	return platform.Platform{
		Architecture: pick("amd64", "amd64", "amd64", "arm64", ""),
		CPU:          pick("", "", "old", "new"),
		NativeCPU:    pick("", "new"),
		CPUFeatures:  strings.Fields(pick("", "aes") + " " + pick("", "avx2")),
		Kernel:       [2]int{5 + random.IntN(2), 9 + random.IntN(2)},
	}
}

func TestPlacementAndHostsAgreeOnWhereASnapshotRestores(t *testing.T) {
	c := newCluster(t)
	random := rand.New(rand.NewPCG(2, 6))
	accepted := 0
	for range 200 {
		host := model.Host{ID: "h", Runtime: "gvisor", FreeMiB: 1024, Platform: randomPlatform(random)}
		require.NoError(t, c.Heartbeat(t.Context(), host, time.Hour))
		saved := model.StartPoint{
			ID: ident.New(), Kind: model.KindSnapshot, Status: model.Built, Host: "gone", Shared: true,
			Platform: randomPlatform(random),
		}
		require.NoError(t, c.AddStartPoint(t.Context(), model.System, &saved))
		claim := newClaim()
		claim.Sandbox.StartPoint = saved.ID
		claim.Boot = random.IntN(4) == 0
		if claim.Boot {
			saved.Platform = saved.ForDisk()
		}

		outcomes, err := c.Claim(t.Context(), []model.Claim{claim})
		require.NoError(t, err)
		placed := outcomes[0].Sandbox != nil
		require.Equal(t, host.Accept(saved.Platform) == nil, placed, "%+v on %+v", saved.Platform, host.Platform)
		if placed {
			accepted++
		}
	}
	assert.InDelta(t, 100, accepted, 80)
}
