package sandboxes

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestSandboxFromCreateToDelete(t *testing.T) {
	Shared.AwaitPool(t, 2)
	b := Shared.NewBox(t, client.CreateRequest{
		Env:      map[string]string{"TOKEN": "it's $secret"},
		Metadata: map[string]string{"job": "42"},
		Runtime:  Runtime,
	})
	assert.Equal(t, []string{"running", "warm", Runtime, "base"},
		[]string{b.State, b.Source, b.Runtime, b.Template})
	assert.Equal(t, b.Sandbox, Must(Shared.Get(ctx, b.ID))(t))
	assert.Equal(t, "it's $secret", b.Sh(`echo "$TOKEN"`))

	update := client.UpdateRequest{TimeoutSeconds: new(7200), Metadata: map[string]string{"job": "43"}}
	updated := Must(Shared.Update(ctx, b.ID, update))(t)
	assert.WithinDuration(t, time.Now().Add(2*time.Hour), updated.ExpiresAt, time.Minute)
	assert.Equal(t, map[string]string{"job": "43"}, updated.Metadata)

	stream := Must(Shared.Start(ctx, b.ID, client.CommandRequest{Shell: "sleep 1000"}))(t)
	defer stream.Close()
	require.NoError(t, Shared.Delete(ctx, b.ID))
	Refused(t, "sandbox_not_running", ErrorOf(stream.Next()))
	Refused(t, "sandbox_not_found", ErrorOf(Shared.Run(ctx, b.ID, client.CommandRequest{Shell: "true"})))
	Refused(t, "sandbox_not_found", ErrorOf(Shared.Get(ctx, b.ID)))
	Refused(t, "sandbox_not_found", Shared.Delete(ctx, b.ID))
	Eventually(t, "its processes are gone", func() bool { return len(Processes(b.ID)) == 0 })

	var actions, env string
	Shared.SQL(t, fmt.Sprintf(`
		SELECT string_agg(action, ' ' ORDER BY id), (SELECT env::text FROM sandboxes WHERE id = '%s')
		FROM audit WHERE target = '%[1]s' AND action LIKE 'sandbox.%%' AND outcome = 'ok'`, b.ID), &actions, &env)
	assert.Equal(t, "sandbox.create sandbox.update sandbox.delete", actions)
	assert.Equal(t, "{}", env, "a deleted sandbox's env must not be kept")
}

func TestBaseTemplate(t *testing.T) {
	b := NewBox(t)
	assert.Equal(t, "user /home/user /home/user root", b.Sh(`echo $(whoami) $HOME $PWD $(sudo -n whoami)`))
	assert.Equal(t, "1\n2\n3", b.Sh(`python -c 'print(1)'; python3 -c 'print(2)'; node -e 'console.log(3)'`))
	b.Sh(`git --version && curl --version &&
		test -s /etc/ssl/certs/ca-certificates.crt && grep -q Debian /etc/os-release`)
	sudo := b.Run(client.CommandRequest{Shell: "sudo true"})
	assert.Empty(t, sudo.Stderr, "sudo must be able to resolve the hostname")
	total, _ := strconv.Atoi(b.Sh(`free -m | awk '/Mem:/ {print $2}'`))
	assert.InDelta(t, b.MemoryMiB, total, 64, "the guest sees its own memory, not the host's")
}

func TestConcurrentCreatesNeverShareASandbox(t *testing.T) {
	count := Scaled(200, 8)
	Shared.ResizePool(t, Scaled(20, 3), Scaled(20, 3))
	created, errs := make([]*client.Sandbox, count), make([]error, count)
	Concurrently(count, func(i int) {
		req := client.CreateRequest{Env: map[string]string{"OWNER": strconv.Itoa(i)}, TimeoutSeconds: new(3600)}
		created[i], errs[i] = Shared.Create(ctx, req)
	})
	ids, sources := map[string]bool{}, map[string]int{}
	for _, sb := range created {
		if sb != nil {
			Shared.Own(t, sb)
			ids[sb.ID] = true
			sources[sb.Source]++
		}
	}
	require.NoError(t, errors.Join(errs...))
	require.Len(t, ids, count)
	assert.GreaterOrEqual(t, sources["warm"], Scaled(20, 3))
	assert.Positive(t, sources["restore"])
	// A gVisor sandbox keeps several threads runnable during a command, so all at once would make a load of 1,000.
	turns := make(chan struct{}, 8)
	// Distinct ids would not show two ids on one machine; each owner's mark does.
	for _, script := range []string{`echo $OWNER >> /tmp/owners`, `[ "$(</tmp/owners) $HOSTNAME" = "$WANT" ]`} {
		Concurrently(count, func(i int) {
			turns <- struct{}{}
			defer func() { <-turns }()
			want := map[string]string{"WANT": fmt.Sprint(i, " ", created[i].ID)}
			result, err := Shared.Run(ctx, created[i].ID, client.CommandRequest{Shell: script, Env: want})
			if assert.NoError(t, err) {
				assert.Zero(t, *result.ExitCode)
			}
		})
	}
}

func TestClonesAreDistinctAndOnTime(t *testing.T) {
	seen := map[string]bool{}
	for range Scaled(5, 3) { // more than the pool holds
		b := NewBox(t)
		facts := strings.Fields(b.Sh(`od -An -N16 -tx8 /dev/urandom | tr -d ' '
			hostname; cat /etc/machine-id /proc/sys/kernel/random/uuid`))
		require.Len(t, facts, 4)
		assert.Equal(t, b.ID, facts[1])
		assert.Regexp(t, `^[0-9a-f]{32}$`, facts[2])
		for _, fact := range facts {
			assert.False(t, seen[fact], "two clones share %s", fact)
			seen[fact] = true
		}
		before := time.Now()
		nanos, _ := strconv.ParseInt(b.Sh(`date +%s%N`), 10, 64)
		slack := Deadline(100*time.Millisecond, 3*time.Second)
		assert.WithinRange(t, time.Unix(0, nanos), before.Add(-slack), time.Now().Add(slack))
	}
}

func TestTimeoutExpiresASandbox(t *testing.T) {
	timeout := int(Deadline(2*time.Second, 8*time.Second).Seconds())
	extended := Shared.NewBox(t, client.CreateRequest{TimeoutSeconds: &timeout})
	Must(Shared.Update(ctx, extended.ID, client.UpdateRequest{TimeoutSeconds: new(600)}))(t)
	b := Shared.NewBox(t, client.CreateRequest{TimeoutSeconds: &timeout})
	Eventually(t, "it has expired", func() bool {
		return client.IsCode(ErrorOf(Shared.Get(ctx, b.ID)), "sandbox_not_found")
	})
	assert.WithinRange(t, time.Now(), b.ExpiresAt, b.ExpiresAt.Add(Deadline(3*time.Second, time.Minute)))
	Eventually(t, "its processes are gone", func() bool { return len(Processes(b.ID)) == 0 })
	assert.Equal(t, "alive", extended.Sh("echo alive"))
}

// The refusals that need no guest are tested in internal/control/rest.
func TestAGuestsRefusalsNameTheirCause(t *testing.T) {
	one := "/v1/sandboxes/" + NewBox(t).ID
	for _, c := range []struct{ request, body, want, mention string }{
		{"POST /commands", `{"argv":["nonesuch"]}`, "400 cannot_start", "nonesuch"},
		{"POST /commands", `{"argv":["/etc/passwd"]}`, "400 cannot_start", "permission denied"},
		{"POST /commands", `{"shell":"true","cwd":"/nowhere"}`, "400 cannot_start", "/nowhere"},
		{"POST /commands", `{"shell":"true","user":"ghost"}`, "400 unknown_user", "ghost"},
		{"POST /commands/99/signal", `{"signal":"SIGTERM"}`, "404 command_not_found", "99"},
		{"GET /files?path=/missing", ``, "404 file_not_found", "/missing"},
		{"GET /files?path=/etc", ``, "400 invalid_request", "directory"},
		{"GET /files?path=/dev/zero", ``, "400 invalid_request", "not a regular file"},
		{"PUT /files?path=/etc/passwd/x", strings.Repeat("x", 2<<20), "400 invalid_request", "not a directory"},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		status, header, body := Shared.Raw(t, method, one+path, c.body)
		var reply struct{ Error client.Error }
		require.NoError(t, json.Unmarshal([]byte(body), &reply), body)
		assert.Equal(t, c.want, fmt.Sprint(status, " ", reply.Error.Code), "%s %.60s: %s", c.request, c.body, body)
		assert.Contains(t, reply.Error.Message, c.mention)
		assert.Empty(t, header.Get("Retry-After"))
	}
}

// The replies that need no guest are compared with the document in internal/control/rest.
func TestOpenAPIDocumentDescribesAGuestsCommands(t *testing.T) {
	_, _, text := Shared.Raw(t, "GET", "/openapi.json", "", "Authorization", "")
	document := Must(openapi3.NewLoader().LoadFromData([]byte(text)))(t)
	b := NewBox(t)
	b.Background("sleep 100")
	_, _, body := Shared.Raw(t, "GET", "/v1/sandboxes/"+b.ID+"/commands", "")
	var reply any
	require.NoError(t, json.Unmarshal([]byte(body), &reply))
	described := document.Paths.Find("/v1/sandboxes/{id}/commands").Get.Responses.Status(200).Value.Content
	assert.NoError(t, described.Get("application/json").Schema.Value.VisitJSON(reply))
}

func TestMetricsCountHitsMissesAndPhases(t *testing.T) {
	counts := func() (all []float64) {
		for _, name := range []string{
			"hearth_pool_hits_total",
			`hearth_creates_total{result="warm"}`,
			`hearth_create_phase_seconds_count{phase="ack"}`,
			"hearth_pool_misses_total",
			`hearth_creates_total{result="restore"}`,
			`hearth_create_phase_seconds_count{phase="start"}`,
		} {
			all = append(all, Shared.Metric(t, name))
		}
		return all
	}
	Shared.ResizePool(t, 0, 1)
	before := counts()
	assert.Equal(t, "restore", NewBox(t).Source)
	Shared.ResizePool(t, 1, 1)
	Eventually(t, "the depth shows", func() bool { return Shared.Metric(t, "hearth_pool_ready") == 1 })
	assert.Equal(t, "warm", NewBox(t).Source)
	for i, after := range counts() {
		assert.Equal(t, before[i]+1, after, "series %d", i)
	}
}
