package client

import "github.com/hearth-sandbox/hearth/apitype"

// The requests and replies are defined in apitype, which the server shares.
//
//nolint:revive // apitype documents each of them
type (
	AuditEntry       = apitype.AuditEntry
	AuditOptions     = apitype.AuditOptions
	AuditPage        = apitype.AuditPage
	BatchRequest     = apitype.BatchRequest
	Build            = apitype.Build
	BuildRequest     = apitype.BuildRequest
	Command          = apitype.Command
	CommandList      = apitype.CommandList
	CommandRequest   = apitype.CommandRequest
	CommandResult    = apitype.CommandResult
	CreateRequest    = apitype.CreateRequest
	Credential       = apitype.Credential
	Decision         = apitype.Decision
	DecisionList     = apitype.DecisionList
	Deleted          = apitype.Deleted
	Drained          = apitype.Drained
	Error            = apitype.Error
	Event            = apitype.Event
	Exit             = apitype.Exit
	File             = apitype.File
	FileChange       = apitype.FileChange
	FileChangeList   = apitype.FileChangeList
	FileList         = apitype.FileList
	Floor            = apitype.Floor
	ForkRequest      = apitype.ForkRequest
	Host             = apitype.Host
	History          = apitype.History
	HistoryEntry     = apitype.HistoryEntry
	Metrics          = apitype.Metrics
	Sample           = apitype.Sample
	Preview          = apitype.Preview
	PreviewRequest   = apitype.PreviewRequest
	Webhook          = apitype.Webhook
	WebhookRequest   = apitype.WebhookRequest
	WebhookList      = apitype.WebhookList
	Delivery         = apitype.Delivery
	DeliveryList     = apitype.DeliveryList
	JoinToken        = apitype.JoinToken
	JoinTokenRequest = apitype.JoinTokenRequest
	HostList         = apitype.HostList
	Key              = apitype.Key
	KeyList          = apitype.KeyList
	KeyRequest       = apitype.KeyRequest
	Limits           = apitype.Limits
	LogLine          = apitype.LogLine
	Mount            = apitype.Mount
	Network          = apitype.Network
	Output           = apitype.Output
	Pool             = apitype.Pool
	PoolList         = apitype.PoolList
	PoolRequest      = apitype.PoolRequest
	Ports            = apitype.Ports
	RegistryAuth     = apitype.RegistryAuth
	NetworkEdit      = apitype.NetworkEdit
	Retention        = apitype.Retention
	SnapshotFilter   = apitype.SnapshotFilter
	SnapshotUpdate   = apitype.SnapshotUpdate
	UsageOptions     = apitype.UsageOptions
	Resealed         = apitype.Resealed
	ResumeRequest    = apitype.ResumeRequest
	Sandbox          = apitype.Sandbox
	SandboxList      = apitype.SandboxList
	Secret           = apitype.Secret
	SecretList       = apitype.SecretList
	SecretRequest    = apitype.SecretRequest
	SignalRequest    = apitype.SignalRequest
	Size             = apitype.Size
	Snapshot         = apitype.Snapshot
	SnapshotList     = apitype.SnapshotList
	SnapshotRequest  = apitype.SnapshotRequest
	SuspendRequest   = apitype.SuspendRequest
	Rates            = apitype.Rates
	TagRequest       = apitype.TagRequest
	Template         = apitype.Template
	TemplateList     = apitype.TemplateList
	Tenant           = apitype.Tenant
	TenantList       = apitype.TenantList
	TenantRequest    = apitype.TenantRequest
	Terminal         = apitype.Terminal
	UpdateRequest    = apitype.UpdateRequest
	Upload           = apitype.Upload
	Usage            = apitype.Usage
	UsageReport      = apitype.UsageReport
	Use              = apitype.Use
	Volume           = apitype.Volume
	VolumeList       = apitype.VolumeList
	VolumeRequest    = apitype.VolumeRequest
)
