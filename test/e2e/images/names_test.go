package images

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestANameIsNotTakenOver(t *testing.T) {
	Shared.MustBuild(t, client.BuildRequest{Name: "site", From: "base"})
	one, other := NewBox(t), NewBox(t)

	const captures = `hearth_host_phase_seconds_count{phase="capture"}`
	frozen := Shared.Metric(t, captures)
	assert.Contains(t, Refused(t, apitype.CodeConflict, ErrorOf(one.SnapshotAs("site"))), "belongs to a template")
	Refused(t, apitype.CodeConflict, ErrorOf(one.SnapshotAs("docker")))
	status, _, body := Shared.Raw(t, "POST", "/sandboxes/"+one.ID+"/snapshots", `{"name": "site"}`,
		"X-API-Key", strings.Replace(Shared.APIKey, "hearth_", "e2b_", 1))
	assert.Equal(t, http.StatusConflict, status, body)
	assert.Equal(t, frozen, Shared.Metric(t, captures), "the sandbox was not frozen for these")

	Must(one.SnapshotAs("saved"))(t)
	require.Greater(t, Shared.Metric(t, captures), frozen)
	moved := Must(one.SnapshotAs("saved"))(t)
	assert.Contains(t, Refused(t, apitype.CodeConflict, ErrorOf(other.SnapshotAs("saved"))), moved.ID)
	Refused(t, apitype.CodeConflict, ErrorOf(Shared.StartBuild(ctx, client.BuildRequest{Name: "saved", From: "base"})))
	Refused(t, apitype.CodeConflict, ErrorOf(Shared.Tag(ctx, "saved", "site")))
	Refused(t, apitype.CodeConflict, ErrorOf(Shared.Tag(ctx, "site", "saved")))
	assert.Equal(t, moved.ID, Must(Shared.Tag(ctx, "saved:copy", "saved"))(t).Templates[0].Build)

	// Both pass the early check, so the commit has to decide.
	errs := make([]error, 2)
	Concurrently(2, func(i int) { errs[i] = ErrorOf([]Box{one, other}[i].SnapshotAs("contested")) })
	if errs[0] != nil {
		errs[0], errs[1] = errs[1], errs[0]
	}
	require.NoError(t, errs[0])
	Refused(t, apitype.CodeConflict, errs[1])
}
