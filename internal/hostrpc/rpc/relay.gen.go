// Code generated from hostrpc.Relay by `make generate`. DO NOT EDIT.

package rpc

import (
	"context"
	"time"

	"google.golang.org/grpc"

	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// RelayClient makes the calls of hostrpc.Relay.
type RelayClient struct{ Connect Connector }

type argsRelayAcknowledge struct {
	Ack hostrpc.Acknowledgement
}

func (c RelayClient) Acknowledge(ctx context.Context, ack hostrpc.Acknowledgement) ([]model.Sandbox, error) {
	args := argsRelayAcknowledge{ack}
	return invoke[[]model.Sandbox](ctx, c.Connect, "/hearth.Relay/Acknowledge", args)
}

type argsRelayAddAuditEntries struct {
	Batch []model.Entry
}

func (c RelayClient) AddAuditEntries(ctx context.Context, batch []model.Entry) error {
	args := argsRelayAddAuditEntries{batch}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/AddAuditEntries", args)
	return err
}

type argsRelayAddBuildLog struct {
	Batch []model.LogLine
}

func (c RelayClient) AddBuildLog(ctx context.Context, batch []model.LogLine) error {
	args := argsRelayAddBuildLog{batch}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/AddBuildLog", args)
	return err
}

type argsRelayAddCapture struct {
	Who   model.Actor
	Saved model.StartPoint
}

func (c RelayClient) AddCapture(ctx context.Context, who model.Actor, saved model.StartPoint) error {
	args := argsRelayAddCapture{who, saved}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/AddCapture", args)
	return err
}

type argsRelayAddCommands struct {
	Batch []model.CommandRecord
}

func (c RelayClient) AddCommands(ctx context.Context, batch []model.CommandRecord) error {
	args := argsRelayAddCommands{batch}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/AddCommands", args)
	return err
}

type argsRelayAddDecisions struct {
	Batch []model.SandboxDecision
}

func (c RelayClient) AddDecisions(ctx context.Context, batch []model.SandboxDecision) error {
	args := argsRelayAddDecisions{batch}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/AddDecisions", args)
	return err
}

type argsRelayAddLayer struct {
	Blob  hostrpc.Blob
	Layer string
}

func (c RelayClient) AddLayer(ctx context.Context, blob hostrpc.Blob, layer string) error {
	args := argsRelayAddLayer{blob, layer}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/AddLayer", args)
	return err
}

type argsRelayAddTraffic struct {
	Batch []model.Traffic
}

func (c RelayClient) AddTraffic(ctx context.Context, batch []model.Traffic) error {
	args := argsRelayAddTraffic{batch}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/AddTraffic", args)
	return err
}

type argsRelayApply struct {
	Who    model.Actor
	Change lifecycle.Change
}

func (c RelayClient) Apply(ctx context.Context, who model.Actor, change lifecycle.Change) (bool, error) {
	args := argsRelayApply{who, change}
	return invoke[bool](ctx, c.Connect, "/hearth.Relay/Apply", args)
}

type argsRelayApplyRollback struct {
	Who    model.Actor
	Change lifecycle.Change
}

func (c RelayClient) ApplyRollback(ctx context.Context, who model.Actor, change lifecycle.Change) (bool, error) {
	args := argsRelayApplyRollback{who, change}
	return invoke[bool](ctx, c.Connect, "/hearth.Relay/ApplyRollback", args)
}

type argsRelayApplySuspend struct {
	Who    model.Actor
	Change lifecycle.Change
	Saved  model.StartPoint
}

func (c RelayClient) ApplySuspend(ctx context.Context, who model.Actor, change lifecycle.Change, saved model.StartPoint) (bool, error) {
	args := argsRelayApplySuspend{who, change, saved}
	return invoke[bool](ctx, c.Connect, "/hearth.Relay/ApplySuspend", args)
}

type argsRelayBeginBuild struct {
	Id string
}

func (c RelayClient) BeginBuild(ctx context.Context, id string) (bool, error) {
	args := argsRelayBeginBuild{id}
	return invoke[bool](ctx, c.Connect, "/hearth.Relay/BeginBuild", args)
}

type argsRelayBeginPush struct {
	Artifacts []string
}

func (c RelayClient) BeginPush(ctx context.Context, artifacts []string) (bool, error) {
	args := argsRelayBeginPush{artifacts}
	return invoke[bool](ctx, c.Connect, "/hearth.Relay/BeginPush", args)
}

type argsRelayBeginRemoval struct {
	Artifacts    []string
	PushedBefore time.Time
}

func (c RelayClient) BeginRemoval(ctx context.Context, artifacts []string, pushedBefore time.Time) ([]string, error) {
	args := argsRelayBeginRemoval{artifacts, pushedBefore}
	return invoke[[]string](ctx, c.Connect, "/hearth.Relay/BeginRemoval", args)
}

type argsRelayCeilings struct {
}

func (c RelayClient) Ceilings(ctx context.Context) ([]model.Ceiling, error) {
	args := argsRelayCeilings{}
	return invoke[[]model.Ceiling](ctx, c.Connect, "/hearth.Relay/Ceilings", args)
}

type argsRelayCreateBuilder struct {
	Claim model.Claim
}

func (c RelayClient) CreateBuilder(ctx context.Context, claim model.Claim) (*model.Sandbox, error) {
	args := argsRelayCreateBuilder{claim}
	return invoke[*model.Sandbox](ctx, c.Connect, "/hearth.Relay/CreateBuilder", args)
}

type argsRelayDeleteBuilder struct {
	Builder *model.Sandbox
}

func (c RelayClient) DeleteBuilder(ctx context.Context, builder *model.Sandbox) error {
	args := argsRelayDeleteBuilder{builder}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/DeleteBuilder", args)
	return err
}

type argsRelayDeletedVolumes struct {
}

func (c RelayClient) DeletedVolumes(ctx context.Context) ([]string, error) {
	args := argsRelayDeletedVolumes{}
	return invoke[[]string](ctx, c.Connect, "/hearth.Relay/DeletedVolumes", args)
}

type argsRelayDigestOf struct {
	Artifact string
}

func (c RelayClient) DigestOf(ctx context.Context, artifact string) (string, error) {
	args := argsRelayDigestOf{artifact}
	return invoke[string](ctx, c.Connect, "/hearth.Relay/DigestOf", args)
}

type argsRelayDisposable struct {
	Artifacts   []string
	SetAsideFor time.Duration
}

func (c RelayClient) Disposable(ctx context.Context, artifacts []string, setAsideFor time.Duration) ([]string, error) {
	args := argsRelayDisposable{artifacts, setAsideFor}
	return invoke[[]string](ctx, c.Connect, "/hearth.Relay/Disposable", args)
}

type argsRelayEndRemoval struct {
	Artifacts []string
}

func (c RelayClient) EndRemoval(ctx context.Context, artifacts []string) error {
	args := argsRelayEndRemoval{artifacts}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/EndRemoval", args)
	return err
}

type argsRelayFailAllBuilds struct {
	Why string
}

func (c RelayClient) FailAllBuilds(ctx context.Context, why string) error {
	args := argsRelayFailAllBuilds{why}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/FailAllBuilds", args)
	return err
}

type argsRelayFailBuild struct {
	Id  string
	Why string
}

func (c RelayClient) FailBuild(ctx context.Context, id string, why string) error {
	args := argsRelayFailBuild{id, why}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/FailBuild", args)
	return err
}

type argsRelayForgetImages struct {
	Artifacts []string
}

func (c RelayClient) ForgetImages(ctx context.Context, artifacts []string) error {
	args := argsRelayForgetImages{artifacts}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/ForgetImages", args)
	return err
}

type argsRelayForgetVolume struct {
	Id string
}

func (c RelayClient) ForgetVolume(ctx context.Context, id string) error {
	args := argsRelayForgetVolume{id}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/ForgetVolume", args)
	return err
}

type argsRelayGrantObject struct {
	Request model.ObjectRequest
}

func (c RelayClient) GrantObject(ctx context.Context, request model.ObjectRequest) (model.ObjectGrant, error) {
	args := argsRelayGrantObject{request}
	return invoke[model.ObjectGrant](ctx, c.Connect, "/hearth.Relay/GrantObject", args)
}

type argsRelayHasObjectStore struct {
}

func (c RelayClient) HasObjectStore(ctx context.Context) (bool, error) {
	args := argsRelayHasObjectStore{}
	return invoke[bool](ctx, c.Connect, "/hearth.Relay/HasObjectStore", args)
}

type argsRelayHeartbeat struct {
	Beat hostrpc.Heartbeat
}

func (c RelayClient) Heartbeat(ctx context.Context, beat hostrpc.Heartbeat) error {
	args := argsRelayHeartbeat{beat}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/Heartbeat", args)
	return err
}

type argsRelayHoldings struct {
}

func (c RelayClient) Holdings(ctx context.Context) ([]model.Holding, error) {
	args := argsRelayHoldings{}
	return invoke[[]model.Holding](ctx, c.Connect, "/hearth.Relay/Holdings", args)
}

type argsRelayIsKitRetired struct {
	Kit string
}

func (c RelayClient) IsKitRetired(ctx context.Context, kit string) (bool, error) {
	args := argsRelayIsKitRetired{kit}
	return invoke[bool](ctx, c.Connect, "/hearth.Relay/IsKitRetired", args)
}

type argsRelayLayerOf struct {
	Blob hostrpc.Blob
}

func (c RelayClient) LayerOf(ctx context.Context, blob hostrpc.Blob) (string, error) {
	args := argsRelayLayerOf{blob}
	return invoke[string](ctx, c.Connect, "/hearth.Relay/LayerOf", args)
}

type argsRelayLocateVolumes struct {
	Folders []string
	Ids     []string
}

func (c RelayClient) LocateVolumes(ctx context.Context, folders []string, ids []string) ([]string, error) {
	args := argsRelayLocateVolumes{folders, ids}
	return invoke[[]string](ctx, c.Connect, "/hearth.Relay/LocateVolumes", args)
}

type argsRelayLogin struct {
	Tenant     string
	Repository string
}

func (c RelayClient) Login(ctx context.Context, tenant string, repository string) (*hostrpc.Login, error) {
	args := argsRelayLogin{tenant, repository}
	return invoke[*hostrpc.Login](ctx, c.Connect, "/hearth.Relay/Login", args)
}

type argsRelayMayRunKit struct {
	Kit      string
	Programs string
}

func (c RelayClient) MayRunKit(ctx context.Context, kit string, programs string) (bool, error) {
	args := argsRelayMayRunKit{kit, programs}
	return invoke[bool](ctx, c.Connect, "/hearth.Relay/MayRunKit", args)
}

type argsRelayMembership struct {
}

func (c RelayClient) Membership(ctx context.Context) (model.Membership, error) {
	args := argsRelayMembership{}
	return invoke[model.Membership](ctx, c.Connect, "/hearth.Relay/Membership", args)
}

type argsRelayNodeKeys struct {
}

func (c RelayClient) NodeKeys(ctx context.Context) (map[string][]byte, error) {
	args := argsRelayNodeKeys{}
	return invoke[map[string][]byte](ctx, c.Connect, "/hearth.Relay/NodeKeys", args)
}

type argsRelayOfferWarm struct {
	Offer hostrpc.WarmOffer
}

func (c RelayClient) OfferWarm(ctx context.Context, offer hostrpc.WarmOffer) error {
	args := argsRelayOfferWarm{offer}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/OfferWarm", args)
	return err
}

type argsRelayPackageCaches struct {
}

func (c RelayClient) PackageCaches(ctx context.Context) ([]model.PackageCache, error) {
	args := argsRelayPackageCaches{}
	return invoke[[]model.PackageCache](ctx, c.Connect, "/hearth.Relay/PackageCaches", args)
}

type argsRelayPools struct {
}

func (c RelayClient) Pools(ctx context.Context) ([]model.Pool, error) {
	args := argsRelayPools{}
	return invoke[[]model.Pool](ctx, c.Connect, "/hearth.Relay/Pools", args)
}

type argsRelayPostponeTimeout struct {
	Use model.LastUse
}

func (c RelayClient) PostponeTimeout(ctx context.Context, use model.LastUse) (bool, error) {
	args := argsRelayPostponeTimeout{use}
	return invoke[bool](ctx, c.Connect, "/hearth.Relay/PostponeTimeout", args)
}

type argsRelayRecordDigests struct {
	Digests map[string]string
}

func (c RelayClient) RecordDigests(ctx context.Context, digests map[string]string) error {
	args := argsRelayRecordDigests{digests}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/RecordDigests", args)
	return err
}

type argsRelayRecorded struct {
	Artifacts []string
}

func (c RelayClient) Recorded(ctx context.Context, artifacts []string) ([]string, error) {
	args := argsRelayRecorded{artifacts}
	return invoke[[]string](ctx, c.Connect, "/hearth.Relay/Recorded", args)
}

type argsRelayRefetchable struct {
	Artifacts []string
}

func (c RelayClient) Refetchable(ctx context.Context, artifacts []string) ([]string, error) {
	args := argsRelayRefetchable{artifacts}
	return invoke[[]string](ctx, c.Connect, "/hearth.Relay/Refetchable", args)
}

type argsRelayReportKits struct {
	Present  string
	Programs map[string]string
}

func (c RelayClient) ReportKits(ctx context.Context, present string, programs map[string]string) error {
	args := argsRelayReportKits{present, programs}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/ReportKits", args)
	return err
}

type argsRelaySandbox struct {
	Id string
}

func (c RelayClient) Sandbox(ctx context.Context, id string) (*model.Sandbox, error) {
	args := argsRelaySandbox{id}
	return invoke[*model.Sandbox](ctx, c.Connect, "/hearth.Relay/Sandbox", args)
}

type argsRelaySecret struct {
	Ref model.SecretRef
}

func (c RelayClient) Secret(ctx context.Context, ref model.SecretRef) (*hostrpc.Secret, error) {
	args := argsRelaySecret{ref}
	return invoke[*hostrpc.Secret](ctx, c.Connect, "/hearth.Relay/Secret", args)
}

type argsRelaySignIntermediate struct {
	PublicKey []byte
}

func (c RelayClient) SignIntermediate(ctx context.Context, publicKey []byte) ([][]byte, error) {
	args := argsRelaySignIntermediate{publicKey}
	return invoke[[][]byte](ctx, c.Connect, "/hearth.Relay/SignIntermediate", args)
}

type argsRelaySignLeaf struct {
	PublicKey []byte
	Host      string
}

func (c RelayClient) SignLeaf(ctx context.Context, publicKey []byte, host string) ([]byte, error) {
	args := argsRelaySignLeaf{publicKey, host}
	return invoke[[]byte](ctx, c.Connect, "/hearth.Relay/SignLeaf", args)
}

type argsRelayStageBuild struct {
	B *model.StartPoint
}

func (c RelayClient) StageBuild(ctx context.Context, b *model.StartPoint) error {
	args := argsRelayStageBuild{b}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/StageBuild", args)
	return err
}

type argsRelayStartPoint struct {
	Id string
}

func (c RelayClient) StartPoint(ctx context.Context, id string) (*model.StartPoint, error) {
	args := argsRelayStartPoint{id}
	return invoke[*model.StartPoint](ctx, c.Connect, "/hearth.Relay/StartPoint", args)
}

type argsRelayStartedSandboxes struct {
}

func (c RelayClient) StartedSandboxes(ctx context.Context) ([]model.Sandbox, error) {
	args := argsRelayStartedSandboxes{}
	return invoke[[]model.Sandbox](ctx, c.Connect, "/hearth.Relay/StartedSandboxes", args)
}

type argsRelayTagBuild struct {
	Who model.Actor
	B   *model.StartPoint
}

func (c RelayClient) TagBuild(ctx context.Context, who model.Actor, b *model.StartPoint) error {
	args := argsRelayTagBuild{who, b}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/TagBuild", args)
	return err
}

type argsRelayTakeChore struct {
	Chore hostrpc.Chore
}

func (c RelayClient) TakeChore(ctx context.Context, chore hostrpc.Chore) (bool, error) {
	args := argsRelayTakeChore{chore}
	return invoke[bool](ctx, c.Connect, "/hearth.Relay/TakeChore", args)
}

type argsRelayTenantCreatedAt struct {
	Tenant string
}

func (c RelayClient) TenantCreatedAt(ctx context.Context, tenant string) (time.Time, error) {
	args := argsRelayTenantCreatedAt{tenant}
	return invoke[time.Time](ctx, c.Connect, "/hearth.Relay/TenantCreatedAt", args)
}

type argsRelayToken struct {
	Req hostrpc.TokenRequest
}

func (c RelayClient) Token(ctx context.Context, req hostrpc.TokenRequest) (model.Token, error) {
	args := argsRelayToken{req}
	return invoke[model.Token](ctx, c.Connect, "/hearth.Relay/Token", args)
}

type argsRelayUnneeded struct {
	Artifacts []string
}

func (c RelayClient) Unneeded(ctx context.Context, artifacts []string) ([]string, error) {
	args := argsRelayUnneeded{artifacts}
	return invoke[[]string](ctx, c.Connect, "/hearth.Relay/Unneeded", args)
}

type argsRelayUnrecorded struct {
	Sandboxes []model.Holding
}

func (c RelayClient) Unrecorded(ctx context.Context, sandboxes []model.Holding) ([]model.Holding, error) {
	args := argsRelayUnrecorded{sandboxes}
	return invoke[[]model.Holding](ctx, c.Connect, "/hearth.Relay/Unrecorded", args)
}

type argsRelayVolumeHeldSince struct {
	Id string
}

func (c RelayClient) VolumeHeldSince(ctx context.Context, id string) (time.Time, error) {
	args := argsRelayVolumeHeldSince{id}
	return invoke[time.Time](ctx, c.Connect, "/hearth.Relay/VolumeHeldSince", args)
}

type argsRelayWithdrawAllWarm struct {
}

func (c RelayClient) WithdrawAllWarm(ctx context.Context) error {
	args := argsRelayWithdrawAllWarm{}
	_, err := invoke[none](ctx, c.Connect, "/hearth.Relay/WithdrawAllWarm", args)
	return err
}

type argsRelayWithdrawWarm struct {
	Id string
}

func (c RelayClient) WithdrawWarm(ctx context.Context, id string) (bool, error) {
	args := argsRelayWithdrawWarm{id}
	return invoke[bool](ctx, c.Connect, "/hearth.Relay/WithdrawWarm", args)
}

// RegisterRelay has target answer a RelayClient.
func RegisterRelay(s Server, target hostrpc.Relay) {
	service := &grpc.ServiceDesc{ServiceName: "hearth.Relay"}
	service.Methods = append(service.Methods, method(service.ServiceName, "Acknowledge",
		func(ctx context.Context, args argsRelayAcknowledge) (any, error) {
			return target.Acknowledge(ctx, args.Ack)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "AddAuditEntries",
		func(ctx context.Context, args argsRelayAddAuditEntries) (any, error) {
			return none{}, target.AddAuditEntries(ctx, args.Batch)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "AddBuildLog",
		func(ctx context.Context, args argsRelayAddBuildLog) (any, error) {
			return none{}, target.AddBuildLog(ctx, args.Batch)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "AddCapture",
		func(ctx context.Context, args argsRelayAddCapture) (any, error) {
			return none{}, target.AddCapture(ctx, args.Who, args.Saved)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "AddCommands",
		func(ctx context.Context, args argsRelayAddCommands) (any, error) {
			return none{}, target.AddCommands(ctx, args.Batch)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "AddDecisions",
		func(ctx context.Context, args argsRelayAddDecisions) (any, error) {
			return none{}, target.AddDecisions(ctx, args.Batch)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "AddLayer",
		func(ctx context.Context, args argsRelayAddLayer) (any, error) {
			return none{}, target.AddLayer(ctx, args.Blob, args.Layer)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "AddTraffic",
		func(ctx context.Context, args argsRelayAddTraffic) (any, error) {
			return none{}, target.AddTraffic(ctx, args.Batch)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "Apply",
		func(ctx context.Context, args argsRelayApply) (any, error) {
			return target.Apply(ctx, args.Who, args.Change)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "ApplyRollback",
		func(ctx context.Context, args argsRelayApplyRollback) (any, error) {
			return target.ApplyRollback(ctx, args.Who, args.Change)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "ApplySuspend",
		func(ctx context.Context, args argsRelayApplySuspend) (any, error) {
			return target.ApplySuspend(ctx, args.Who, args.Change, args.Saved)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "BeginBuild",
		func(ctx context.Context, args argsRelayBeginBuild) (any, error) {
			return target.BeginBuild(ctx, args.Id)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "BeginPush",
		func(ctx context.Context, args argsRelayBeginPush) (any, error) {
			return target.BeginPush(ctx, args.Artifacts)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "BeginRemoval",
		func(ctx context.Context, args argsRelayBeginRemoval) (any, error) {
			return target.BeginRemoval(ctx, args.Artifacts, args.PushedBefore)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "Ceilings",
		func(ctx context.Context, args argsRelayCeilings) (any, error) {
			return target.Ceilings(ctx)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "CreateBuilder",
		func(ctx context.Context, args argsRelayCreateBuilder) (any, error) {
			return target.CreateBuilder(ctx, args.Claim)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "DeleteBuilder",
		func(ctx context.Context, args argsRelayDeleteBuilder) (any, error) {
			return none{}, target.DeleteBuilder(ctx, args.Builder)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "DeletedVolumes",
		func(ctx context.Context, args argsRelayDeletedVolumes) (any, error) {
			return target.DeletedVolumes(ctx)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "DigestOf",
		func(ctx context.Context, args argsRelayDigestOf) (any, error) {
			return target.DigestOf(ctx, args.Artifact)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "Disposable",
		func(ctx context.Context, args argsRelayDisposable) (any, error) {
			return target.Disposable(ctx, args.Artifacts, args.SetAsideFor)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "EndRemoval",
		func(ctx context.Context, args argsRelayEndRemoval) (any, error) {
			return none{}, target.EndRemoval(ctx, args.Artifacts)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "FailAllBuilds",
		func(ctx context.Context, args argsRelayFailAllBuilds) (any, error) {
			return none{}, target.FailAllBuilds(ctx, args.Why)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "FailBuild",
		func(ctx context.Context, args argsRelayFailBuild) (any, error) {
			return none{}, target.FailBuild(ctx, args.Id, args.Why)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "ForgetImages",
		func(ctx context.Context, args argsRelayForgetImages) (any, error) {
			return none{}, target.ForgetImages(ctx, args.Artifacts)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "ForgetVolume",
		func(ctx context.Context, args argsRelayForgetVolume) (any, error) {
			return none{}, target.ForgetVolume(ctx, args.Id)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "GrantObject",
		func(ctx context.Context, args argsRelayGrantObject) (any, error) {
			return target.GrantObject(ctx, args.Request)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "HasObjectStore",
		func(ctx context.Context, args argsRelayHasObjectStore) (any, error) {
			return target.HasObjectStore(ctx)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "Heartbeat",
		func(ctx context.Context, args argsRelayHeartbeat) (any, error) {
			return none{}, target.Heartbeat(ctx, args.Beat)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "Holdings",
		func(ctx context.Context, args argsRelayHoldings) (any, error) {
			return target.Holdings(ctx)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "IsKitRetired",
		func(ctx context.Context, args argsRelayIsKitRetired) (any, error) {
			return target.IsKitRetired(ctx, args.Kit)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "LayerOf",
		func(ctx context.Context, args argsRelayLayerOf) (any, error) {
			return target.LayerOf(ctx, args.Blob)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "LocateVolumes",
		func(ctx context.Context, args argsRelayLocateVolumes) (any, error) {
			return target.LocateVolumes(ctx, args.Folders, args.Ids)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "Login",
		func(ctx context.Context, args argsRelayLogin) (any, error) {
			return target.Login(ctx, args.Tenant, args.Repository)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "MayRunKit",
		func(ctx context.Context, args argsRelayMayRunKit) (any, error) {
			return target.MayRunKit(ctx, args.Kit, args.Programs)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "Membership",
		func(ctx context.Context, args argsRelayMembership) (any, error) {
			return target.Membership(ctx)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "NodeKeys",
		func(ctx context.Context, args argsRelayNodeKeys) (any, error) {
			return target.NodeKeys(ctx)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "OfferWarm",
		func(ctx context.Context, args argsRelayOfferWarm) (any, error) {
			return none{}, target.OfferWarm(ctx, args.Offer)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "PackageCaches",
		func(ctx context.Context, args argsRelayPackageCaches) (any, error) {
			return target.PackageCaches(ctx)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "Pools",
		func(ctx context.Context, args argsRelayPools) (any, error) {
			return target.Pools(ctx)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "PostponeTimeout",
		func(ctx context.Context, args argsRelayPostponeTimeout) (any, error) {
			return target.PostponeTimeout(ctx, args.Use)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "RecordDigests",
		func(ctx context.Context, args argsRelayRecordDigests) (any, error) {
			return none{}, target.RecordDigests(ctx, args.Digests)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "Recorded",
		func(ctx context.Context, args argsRelayRecorded) (any, error) {
			return target.Recorded(ctx, args.Artifacts)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "Refetchable",
		func(ctx context.Context, args argsRelayRefetchable) (any, error) {
			return target.Refetchable(ctx, args.Artifacts)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "ReportKits",
		func(ctx context.Context, args argsRelayReportKits) (any, error) {
			return none{}, target.ReportKits(ctx, args.Present, args.Programs)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "Sandbox",
		func(ctx context.Context, args argsRelaySandbox) (any, error) {
			return target.Sandbox(ctx, args.Id)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "Secret",
		func(ctx context.Context, args argsRelaySecret) (any, error) {
			return target.Secret(ctx, args.Ref)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "SignIntermediate",
		func(ctx context.Context, args argsRelaySignIntermediate) (any, error) {
			return target.SignIntermediate(ctx, args.PublicKey)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "SignLeaf",
		func(ctx context.Context, args argsRelaySignLeaf) (any, error) {
			return target.SignLeaf(ctx, args.PublicKey, args.Host)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "StageBuild",
		func(ctx context.Context, args argsRelayStageBuild) (any, error) {
			return none{}, target.StageBuild(ctx, args.B)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "StartPoint",
		func(ctx context.Context, args argsRelayStartPoint) (any, error) {
			return target.StartPoint(ctx, args.Id)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "StartedSandboxes",
		func(ctx context.Context, args argsRelayStartedSandboxes) (any, error) {
			return target.StartedSandboxes(ctx)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "TagBuild",
		func(ctx context.Context, args argsRelayTagBuild) (any, error) {
			return none{}, target.TagBuild(ctx, args.Who, args.B)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "TakeChore",
		func(ctx context.Context, args argsRelayTakeChore) (any, error) {
			return target.TakeChore(ctx, args.Chore)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "TenantCreatedAt",
		func(ctx context.Context, args argsRelayTenantCreatedAt) (any, error) {
			return target.TenantCreatedAt(ctx, args.Tenant)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "Token",
		func(ctx context.Context, args argsRelayToken) (any, error) {
			return target.Token(ctx, args.Req)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "Unneeded",
		func(ctx context.Context, args argsRelayUnneeded) (any, error) {
			return target.Unneeded(ctx, args.Artifacts)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "Unrecorded",
		func(ctx context.Context, args argsRelayUnrecorded) (any, error) {
			return target.Unrecorded(ctx, args.Sandboxes)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "VolumeHeldSince",
		func(ctx context.Context, args argsRelayVolumeHeldSince) (any, error) {
			return target.VolumeHeldSince(ctx, args.Id)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "WithdrawAllWarm",
		func(ctx context.Context, args argsRelayWithdrawAllWarm) (any, error) {
			return none{}, target.WithdrawAllWarm(ctx)
		}))
	service.Methods = append(service.Methods, method(service.ServiceName, "WithdrawWarm",
		func(ctx context.Context, args argsRelayWithdrawWarm) (any, error) {
			return target.WithdrawWarm(ctx, args.Id)
		}))
	s.RegisterService(service, nil)
}
