package service

import (
	"sync"
	"time"

	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const keptCreates = 16384

// createRecord is how one create ended.
type createRecord struct {
	ended            time.Time
	took             time.Duration
	tenant, template string
	image, owner     string
	spec             model.Spec
	warm             bool
	failure          *fault.Error
}

func newCreateRecord(want *model.Sandbox, began time.Time, created *Sandbox, err error) createRecord {
	record := createRecord{ended: time.Now(), tenant: want.Tenant, template: want.Template, spec: want.Spec}
	record.image = want.Options.Image
	record.owner = want.Options.Owner
	record.took = record.ended.Sub(began)
	if err != nil {
		record.failure = fault.From(err)
		return record
	}
	record.warm = created.Source == "warm"
	return record
}

// createLog is this node's latest creates. It is in memory, so that a create pays for no write.
type createLog struct {
	mu      sync.Mutex
	records []createRecord
	// oldest is the record that the next one replaces, once the log is full.
	oldest int
	// since is the time from which no record is missing.
	since time.Time
}

func (l *createLog) add(record createRecord) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.records) < keptCreates {
		l.records = append(l.records, record)
		return
	}
	l.since = l.records[l.oldest].ended
	l.records[l.oldest] = record
	l.oldest = (l.oldest + 1) % keptCreates
}

// read returns the records in a scope, oldest first. It also returns since, moved up to where the log begins.
func (l *createLog) read(scope model.Scope, since time.Time) (found []createRecord, _ time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.since.After(since) {
		since = l.since
	}
	for i := range l.records {
		record := &l.records[(l.oldest+i)%len(l.records)]
		if !record.ended.Before(since) && scope.Covers(record.tenant, record.owner) {
			found = append(found, *record)
		}
	}
	return found, since
}
