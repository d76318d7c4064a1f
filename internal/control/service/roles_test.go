package service_test

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// leastRoles has every exported method that takes a Caller.
var leastRoles = map[service.Role][]string{
	service.Viewer: {
		"Audit", "Build", "BuildLog", "EgressLog", "Events", "Get", "List", "Pool", "Pools", "Secrets", "Snapshot",
		"Snapshots", "Metrics", "Templates", "Tenant", "Tenants", "Usage", "Volume", "Volumes",
		"Builds", "Images", "Registries", "Version", "History", "Identity", "Overview", "Refusals", "Project",
		"WorkloadIdentity", "Count", "EndSession",
	},
	service.Member: {
		"Begin", "Create", "CreateSnapshot", "CreateVolume", "Delete", "DeleteSnapshot", "DeleteVolume", "Do", "Fork",
		"ForkAll", "Open", "Pause", "PortHost", "PutUpload", "ReadDir", "Resume", "SetNetwork", "Stream", "Suspend",
		"Tunnel", "Update", "VolumeFiles", "VolumeWithToken", "PullImage", "Rollback", "CreateBatch", "DeleteMatching",
		"CreatePreview", "AllowHost", "WriteArchive", "ReadArchive", "OpenBrowser", "BrowserPath", "Screenshot",
		"UseScreen", "Compose", "DeleteProject", "FileChanges", "EditNetwork", "UpdateSnapshot", "DeleteSnapshots",
		"PutSecret", "DeleteSecret",
	},
	service.User: {
		"BuildTemplate", "DeleteTemplate", "HasUpload", "NewUploadLink", "RegisterBuild", "StartBuild", "Tag",
		"CancelBuild", "DeleteImage",
	},
	service.Admin: {
		"CreateKey", "DeleteRegistry", "DeleteTenant", "Keys", "PutRegistry", "PutTenant", "SetRetention",
		"RevokeKey", "CreateWebhook", "DeleteWebhook", "Deliveries", "RetryDelivery", "Webhooks",
	},
	service.Operator: {
		"CreateJoinToken", "Drain", "Floor", "Hosts", "Reseal", "RevokeHost", "SetImagePool", "SetPool", "Undrain",
		"CloseHost", "HostsWithSameToken", "Kits", "RegisterKit", "RetireKit", "RevokeHostsWithSameToken",
		"RotateIdentity",
	},
}

// withoutCaller is the exported methods that do nothing on a caller's behalf.
var withoutCaller = []string{
	"Authenticate", "CatalogChange", "IsToken", "Ready", "RecordRefusal", "Run", "SetLocal", "Stop",
	"PublishedIdentity", "SignInOptions", "BeginSignIn", "CreateSession",
}

// The service is empty and the other arguments are zero, so a method that does anything before its check fails.
func TestEveryMethodRefusesARoleThatIsTooLow(t *testing.T) {
	least := map[string]service.Role{}
	for role, names := range leastRoles {
		for _, name := range names {
			least[name] = role
		}
	}
	empty := reflect.ValueOf(new(service.Service))
	var found []string
	for method, fn := range empty.Methods() {
		found = append(found, method.Name)
		if slices.Contains(withoutCaller, method.Name) {
			assert.NotContains(t, slices.Collect(fn.Type().Ins()), reflect.TypeFor[service.Caller](), method.Name)
			continue
		}
		for role := range least[method.Name] {
			want := fmt.Sprintf("this needs the role %s, and the key has %s", least[method.Name], role)
			assert.Equal(t, fault.New(apitype.CodeForbidden, "%s", want), callAs(t, fn, role), method.Name)
		}
	}
	listed := slices.AppendSeq(slices.Clone(withoutCaller), maps.Keys(least))
	assert.ElementsMatch(t, listed, found, "a new method needs a place in leastRoles")
}

// callAs returns a method's last result.
func callAs(t *testing.T, method reflect.Value, role service.Role) any {
	var args []reflect.Value
	for in := range method.Type().Ins() {
		switch in {
		case reflect.TypeFor[context.Context]():
			args = append(args, reflect.ValueOf(t.Context()))
		case reflect.TypeFor[service.Caller]():
			args = append(args, reflect.ValueOf(service.Caller{Role: role}))
		default:
			args = append(args, reflect.Zero(in))
		}
	}
	results := method.Call(args)
	return results[len(results)-1].Interface()
}
