package e2b

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

func (d dialect) sandboxRoutes() []route {
	return []route{
		{
			pattern: "POST /sandboxes",
			name:    "createSandbox",
			role:    service.Member,
			status:  http.StatusCreated,
			handle:  typed(d.create),
		},
		{
			pattern: "POST /v2/sandboxes",
			name:    "createSandbox",
			role:    service.Member,
			status:  http.StatusCreated,
			handle:  typed(d.create),
		},
		{
			pattern: "GET /v2/sandboxes",
			name:    "listSandboxes",
			role:    service.Viewer,
			handle:  typed(d.list),
		},
		{
			pattern: "POST /sandboxes/{id}/connect",
			name:    "resumeSandbox",
			role:    service.Member,
			handle:  typed(d.connect),
		},
		{
			pattern: "POST /v2/sandboxes/{id}/connect",
			name:    "resumeSandbox",
			role:    service.Member,
			handle:  typed(d.connect),
		},
		{
			pattern: "GET /sandboxes/{id}",
			name:    "getSandbox",
			role:    service.Viewer,
			handle:  withSandbox(d, d.get),
		},
		{
			pattern: "DELETE /sandboxes/{id}",
			name:    "deleteSandbox",
			role:    service.Member,
			status:  http.StatusNoContent,
			handle:  d.kill,
		},
		{
			pattern: "POST /sandboxes/{id}/timeout",
			name:    "updateSandbox",
			role:    service.Member,
			status:  http.StatusNoContent,
			handle:  withSandbox(d, d.setTimeout),
		},
		{
			pattern: "POST /sandboxes/{id}/pause",
			name:    "suspendSandbox",
			role:    service.Member,
			status:  http.StatusNoContent,
			handle:  withSandbox(d, d.pause),
		},
		{
			pattern: "PUT /sandboxes/{id}/network",
			name:    "setNetwork",
			role:    service.Member,
			status:  http.StatusNoContent,
			handle:  withSandbox(d, d.setNetwork),
		},
		{
			pattern: "PUT /sandboxes/{id}/paused-retention",
			name:    "updateSandbox",
			role:    service.Member,
			status:  http.StatusNoContent,
			handle:  withSandbox(d, setRetention),
		},
		{
			pattern: "GET /sandboxes/{id}/metrics",
			name:    "getMetrics",
			role:    service.Viewer,
			handle:  withSandbox(d, d.metrics),
		},
		{
			pattern: "GET /sandboxes/{id}/logs",
			name:    "listAudit",
			role:    service.Viewer,
			handle:  typed(d.logs),
		},
		{
			pattern: "POST /sandboxes/{id}/fork",
			name:    "forkSandbox",
			role:    service.Member,
			status:  http.StatusCreated,
			handle:  withSandbox(d, d.fork),
		},
		{
			pattern: "POST /sandboxes/{id}/snapshots",
			name:    "createSnapshot",
			role:    service.Member,
			status:  http.StatusCreated,
			handle:  withSandbox(d, d.snapshot),
		},
		{
			pattern: "GET /snapshots",
			name:    "listSnapshots",
			role:    service.Viewer,
			handle:  typed(d.listSnapshots),
		},
	}
}

// withSandbox reads the route's sandbox first. E2B has no lost state, so a lost one is not found.
func withSandbox[In any](d dialect, fn func(*request, *service.Sandbox, In) (any, error)) func(*request) error {
	return typed(func(r *request, in In) (any, error) {
		sb, err := d.service.Get(r.Ctx, r.Caller, r.Param("id"))
		if err != nil {
			return nil, err
		}
		if sb.State == apitype.StateLost {
			return nil, fault.New(apitype.CodeSandboxNotFound, "sandbox %s is lost: %s", sb.ID, sb.Reason)
		}
		return fn(r, sb, in)
	})
}

// isFalse is for options that are on unless they are turned off.
func isFalse(option *bool) bool { return option != nil && !*option }

// retention is accepted only as "keep it until it is deleted", which is what Hearth does.
type retention struct {
	Seconds *int `json:"pausedRetentionSeconds"`
}

func (r retention) check() error {
	return unsupported("paused retention", r.Seconds != nil)
}

type createRequest struct {
	TemplateID      string                 `json:"templateID"`
	Timeout         *int                   `json:"timeout"`
	CPUCount        int                    `json:"cpuCount"`
	MemoryMB        int                    `json:"memoryMB"`
	Metadata        map[string]string      `json:"metadata"`
	EnvVars         map[string]string      `json:"envVars"`
	AutoPause       bool                   `json:"autoPause"`
	AutoPauseMemory *bool                  `json:"autoPauseMemory"`
	AutoResume      struct{ Enabled bool } `json:"autoResume"`
	Secure          bool                   `json:"secure"` // every sandbox is
	Internet        *bool                  `json:"allow_internet_access"`
	Network         network                `json:"network"`
	VolumeMounts    []apitype.Mount        `json:"volumeMounts"`
	MCP             object                 `json:"mcp"`
	IAM             iam                    `json:"iam"`
	retention
}

func (d dialect) create(r *request, in createRequest) (any, error) {
	err := cmp.Or(
		unsupported("the MCP gateway", in.MCP != nil),
		in.IAM.check(),
		in.check(),
	)
	if err != nil {
		return nil, err
	}
	in.Network.Internet = in.Internet
	in.Network.audiences = in.IAM.audiences()
	policy, err := in.Network.translate(in.Metadata[credentialsKey])
	if err != nil {
		return nil, err
	}
	delete(in.Metadata, credentialsKey)
	public := !isFalse(in.Network.AllowPublicTraffic)
	req := apitype.CreateRequest{
		Template:       templateRef(in.TemplateID),
		TimeoutSeconds: in.Timeout,
		AutoResume:     in.AutoResume.Enabled,
		SuspendMemory:  in.AutoPauseMemory,
		Env:            in.EnvVars,
		Metadata:       in.Metadata,
		Size:           apitype.Size{VCPUs: in.CPUCount, MemoryMiB: in.MemoryMB},
		Ports:          apitype.Ports{Public: public, Host: in.Network.MaskRequestHost},
		Network:        policy,
		Volumes:        in.VolumeMounts,
		IdempotencyKey: r.Header("Idempotency-Key"),
	}
	if in.AutoPause {
		req.OnTimeout = apitype.OnTimeoutSuspend
	}
	sb, err := d.service.Create(r.Ctx, withHardTimeouts(r.Caller), req, in.Network.stored())
	if err != nil {
		return nil, err
	}
	r.ReportTiming(sb)
	return d.viewSandbox(sb), nil
}

// viewSandbox is what an SDK needs in order to use a sandbox.
func (d dialect) viewSandbox(sb *service.Sandbox) object {
	name, _, _ := strings.Cut(sb.Template, ":")
	o := object{
		"sandboxID": sb.ID, "templateID": name, "alias": name, "clientID": sb.Host, "envdVersion": envdVersion,
		"domain": d.domain, "cpuCount": sb.VCPUs, "memoryMB": sb.MemoryMiB,
	}
	if sb.AccessToken != "" {
		o["envdAccessToken"] = sb.AccessToken
	}
	if sb.TrafficToken != "" && !sb.Ports.Public {
		o["trafficAccessToken"] = sb.TrafficToken
	}
	return o
}

var timeoutActions = map[string]string{apitype.OnTimeoutDelete: "kill", apitype.OnTimeoutSuspend: "pause"}

func (d dialect) viewDetail(sb *service.Sandbox) object {
	o := d.viewSandbox(sb)
	var n network
	_ = json.Unmarshal(sb.Dialect, &n) // a sandbox that was made through another dialect has none
	if n.Internet != nil {
		o["allowInternetAccess"] = *n.Internet
		n.Internet = nil
	}
	n.AllowPublicTraffic = &sb.Ports.Public
	n.MaskRequestHost = sb.Ports.Host
	state := "paused"
	if sb.State == apitype.StateRunning {
		state = "running"
	}
	maps.Copy(o, object{
		"state":                  state,
		"startedAt":              sb.StartedAt,
		"endAt":                  sb.ExpiresAt,
		"diskSizeMB":             sb.DiskMiB,
		"metadata":               sb.Metadata,
		"network":                n,
		"volumeMounts":           append([]apitype.Mount{}, sb.Volumes...),
		"lifecycle":              object{"onTimeout": timeoutActions[sb.OnTimeout], "autoResume": sb.AutoResume},
		"pausedRetentionSeconds": nil,
		"expiresAt":              nil,
	})
	return o
}

func (d dialect) get(_ *request, sb *service.Sandbox, _ none) (any, error) {
	return d.viewDetail(sb), nil
}

func (d dialect) list(r *request, _ none) (any, error) {
	req := service.ListRequest{Template: r.Query("template"), OldestFirst: r.Query("order") == "asc"}
	if after := r.Query("startedAfter"); after != "" {
		if err := req.Since.UnmarshalText([]byte(after)); err != nil {
			return nil, invalid("startedAfter is not an RFC 3339 time")
		}
	}
	var err error
	req.Page, err = parsePage(r)
	if err != nil {
		return nil, err
	}
	req.Metadata, err = parseMetadata(r.Query("metadata"))
	if err != nil {
		return nil, invalid("metadata is not a valid query")
	}
	for state := range strings.SplitSeq(cmp.Or(r.List("state"), "running,paused"), ",") {
		if state == apitype.StateEnded {
			return nil, invalid("state is running or paused")
		}
		req.States = append(req.States, state)
		if state == "paused" {
			req.States = append(req.States, apitype.StateSuspended)
		}
	}
	sandboxes, next, err := d.service.List(r.Ctx, r.Caller, req)
	if err != nil {
		return nil, err
	}
	setNextToken(r, next)
	return each(sandboxes, func(sb service.Sandbox) object { return d.viewDetail(&sb) }), nil
}

// parseMetadata reads a nested query, whose keys and values the SDKs escape once more.
func parseMetadata(query string) (map[string]string, error) {
	pairs, err := url.ParseQuery(query)
	if err != nil {
		return nil, err
	}
	metadata := map[string]string{}
	for escaped := range pairs {
		key, keyErr := url.PathUnescape(escaped)
		value, valueErr := url.PathUnescape(pairs.Get(escaped))
		if err := cmp.Or(keyErr, valueErr); err != nil {
			return nil, err
		}
		metadata[key] = value
	}
	return metadata, nil
}

func (d dialect) kill(r *request) error { return d.service.Delete(r.Ctx, r.Caller, r.Param("id")) }

func (d dialect) setTimeout(r *request, sb *service.Sandbox, in struct{ Timeout int }) (any, error) {
	req := apitype.UpdateRequest{TimeoutSeconds: new(cmp.Or(in.Timeout, 1))}
	_, err := d.service.Update(r.Ctx, r.Caller, sb.ID, req)
	return nil, err
}

func setRetention(_ *request, _ *service.Sandbox, in retention) (any, error) { return nil, in.check() }

func (d dialect) setNetwork(r *request, sb *service.Sandbox, in network) (any, error) {
	var before storedNetwork
	_ = json.Unmarshal(sb.Dialect, &before) // a sandbox that was made through another dialect has none
	in.audiences = before.Audiences
	policy, err := in.translate("")
	if err != nil {
		return nil, err
	}
	if policy == nil {
		policy = &apitype.Network{}
	}
	_, err = d.service.SetNetwork(r.Ctx, r.Caller, sb.ID, *policy, in.stored())
	return nil, err
}

func (d dialect) metrics(r *request, sb *service.Sandbox, _ none) (any, error) {
	start, startErr := r.Int("start", 0)
	end, endErr := r.Int("end", math.MaxInt32)
	if err := cmp.Or(startErr, endErr); err != nil {
		return nil, err
	}
	metrics, err := d.service.Metrics(r.Ctx, r.Caller, sb.ID, time.Unix(int64(start), 0))
	if err != nil {
		return nil, err
	}
	views := []object{}
	for _, sample := range metrics.Samples {
		if sample.Time.Unix() > int64(end)+1 { // a client that means now has rounded it down
			break
		}
		views = append(views, object{
			"timestamp": sample.Time, "timestampUnix": sample.Time.Unix(),
			"cpuCount": sb.VCPUs, "cpuUsedPct": sample.CPUPercent,
			"memUsed": sample.MemoryBytes, "memTotal": sb.MemoryMiB << 20, "memCache": sample.CacheBytes,
			"diskUsed": sample.DiskBytes, "diskTotal": sb.DiskMiB << 20,
		})
	}
	return views, nil
}
