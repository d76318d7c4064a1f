package apitype

import "time"

// Event is a step in a sandbox's life.
type Event struct {
	ID   int64     `json:"id"`
	Time time.Time `json:"time"`

	Type string `json:"type" doc:"sandbox. and create, pause, suspend, resume, rollback, abandon, expire, lose, delete"`

	Tenant  string `json:"tenant"`
	Sandbox string `json:"sandbox"`
	Detail  string `json:"detail" doc:"The template, or a reason."`
	Owner   string `json:"owner,omitempty" doc:"The sandbox's. A webhook's events lack it."`
}
