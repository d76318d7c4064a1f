package rest_test

import (
	"encoding/csv"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	ct "github.com/hearth-sandbox/hearth/internal/control/controltest"
	"github.com/hearth-sandbox/hearth/internal/model"
)

func TestUsageIsGroupedAndCountsStorageAndTraffic(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	n.AddHost(t, 0)
	first, second := memberOf(t, n, "first"), memberOf(t, n, "second")
	labelled := ct.Must(first.Create(ctx, apitype.CreateRequest{Metadata: map[string]string{"team": "red"}}))(t)
	second.NewSandbox(t)
	traffic := []model.Traffic{{Time: time.Now(), Sandbox: labelled.ID, Sent: 10, Received: 2000}}
	for range 2 { // as after a lost reply
		require.NoError(t, n.Store.AddTraffic(ctx, traffic))
	}
	began := time.Now()
	volume := ct.Must(second.CreateVolume(ctx, apitype.VolumeRequest{Name: "v", SizeMiB: 2048}))(t)
	time.Sleep(200 * time.Millisecond)
	ct.Refused(t, "not_found", first.DeleteVolume(ctx, volume.ID))
	require.NoError(t, second.DeleteVolume(ctx, volume.ID))
	stored := time.Since(began).Seconds()
	require.NoError(t, first.Delete(ctx, labelled.ID))

	report := ct.Must(n.UsageWith(ctx, apitype.UsageOptions{GroupBy: "owner"}))(t)
	require.Len(t, report.Groups, 2)
	assert.Equal(t, []any{"first", int64(10), int64(2000), 0.0}, []any{
		report.Groups[0].Group, report.Groups[0].SentBytes, report.Groups[0].ReceivedBytes,
		report.Groups[0].StorageGiBSeconds,
	})
	assert.Greater(t, report.Groups[1].StorageGiBSeconds, 2*0.2)
	assert.Less(t, report.Groups[1].StorageGiBSeconds, 2*stored)
	assert.Equal(t, []apitype.Usage{report.Total}, report.Tenants)

	byTeam := ct.Must(n.UsageWith(ctx, apitype.UsageOptions{GroupBy: "metadata.team"}))(t).Groups
	assert.Equal(t, []any{"", "red", report.Groups[0].SandboxSeconds},
		[]any{byTeam[0].Group, byTeam[1].Group, byTeam[1].SandboxSeconds})
	assert.Zero(t, ct.Must(n.UsageWith(ctx, apitype.UsageOptions{Since: time.Now()}))(t).Total.StorageGiBSeconds)
	assert.Zero(t, ct.Must(second.UsageWith(ctx, apitype.UsageOptions{}))(t).Total.SentBytes)
	ct.Refused(t, "invalid_request", ct.Err(n.UsageWith(ctx, apitype.UsageOptions{GroupBy: "team"})))
}

func TestNoTextBecomesAFormulaInAnExport(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	n.AddHost(t, 0)
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"=", "+", "-", "@", ";", ",", "\t", "\n", `"`, " ", "é", "A1"}
	want := map[string]bool{}
	for range 100 {
		text := ""
		for range 1 + random.IntN(5) {
			text += pieces[random.IntN(len(pieces))]
		}
		want[text] = true
		ct.Must(n.Create(ctx, apitype.CreateRequest{Metadata: map[string]string{"k": text}}))(t)
	}
	reply := n.Raw(t, "GET /v1/usage/export?group_by=metadata.k", "")
	assert.NotRegexp(t, regexp.MustCompile(`(?m)^,[" ]*[-+=@]|[;\t\n][" ]*[-+=@]`), reply.Body)
	got := map[string]bool{}
	for _, record := range ct.Must(csv.NewReader(strings.NewReader(reply.Body)).ReadAll())(t)[1:] {
		got[strings.ReplaceAll(record[1], "'", "")] = true
	}
	assert.Equal(t, want, got)
}
