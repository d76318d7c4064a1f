package apitype

// The values of Sandbox.State.
const (
	// StateRunning is a sandbox whose processes run. It counts against its tenant's limits until it leaves its host.
	StateRunning = "running"
	// StatePaused is a sandbox that is frozen in its host's memory. It still counts against limits, and still expires.
	StatePaused = "paused"
	// StateSuspended is a sandbox that is stored as a snapshot. It uses only storage, and has no timeout.
	StateSuspended = "suspended"
	// StateLost is a sandbox whose machine died, for the cause in Sandbox.Reason. It is listed for a day.
	StateLost = "lost"
	// StateDeleted is seen only in a listing of StateEnded.
	StateDeleted = "deleted"
)

// StateEnded is a listing's filter for the sandboxes that are lost or deleted.
const StateEnded = "ended"

// OwnerMe stands for the caller's own owner, wherever a request names an owner.
const OwnerMe = "me"

// ReasonMemoryPressure is the Sandbox.Reason of one that its host has suspended for room.
// Its next use wakes it, and its timeout still runs.
const ReasonMemoryPressure = "memory_pressure"

// The values of Event.Type.
const (
	// EventCreate is a new sandbox's assignment to a host. Its detail is the template.
	EventCreate = "sandbox.create"
	// EventPause is a sandbox frozen in memory.
	EventPause = "sandbox.pause"
	// EventSuspend is a sandbox stored durably. It has a reason if Hearth suspended it unasked.
	EventSuspend = "sandbox.suspend"
	// EventResume is the end of a pause, or a suspended sandbox's assignment to a host.
	EventResume = "sandbox.resume"
	// EventAbandon takes back a create or a resume that did not succeed.
	EventAbandon = "sandbox.abandon"
	// EventExpire is a sandbox deleted by its timeout.
	EventExpire = "sandbox.expire"
	// EventRollback is the return of a sandbox to one of its snapshots.
	EventRollback = "sandbox.rollback"
	// EventLose is the death of a sandbox's machine or of its host.
	EventLose = "sandbox.lose"
	// EventDelete is any other deletion.
	EventDelete = "sandbox.delete"
)
