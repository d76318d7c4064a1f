package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// errNothingToDo is for an operation that has found no object to work on.
var errNothingToDo = errors.New("nothing to do")

// worker does one operation after another, on objects that all workers share.
type worker struct {
	*faultRun
	name   string
	random *rand.Rand
	// ctx ends long after the last fault was healed, and so cuts only a call that is stuck.
	ctx context.Context
	// running ends with the round. An operation that polls gives up then.
	running context.Context
	urls    []string
	key     string
	clients map[[2]string]*client.Client
	serial  int

	// url is the node that the current operation goes to.
	url string
}

func (r *faultRun) newWorker(calls context.Context, round, index int) *worker {
	return &worker{
		faultRun: r, name: fmt.Sprintf("r%dw%d", round, index), ctx: calls, running: calls,
		random: rand.New(rand.NewPCG(r.seed, uint64(round)<<8|uint64(index))),
		urls:   []string{r.host.URL, r.api.URL}, url: r.host.URL, key: r.host.APIKey,
		clients: map[[2]string]*client.Client{},
	}
}

func (w *worker) work(running context.Context) {
	defer w.close()
	w.running = running
	cards := Deck[*operation]{Random: w.random}
	for i, op := range operations {
		cards.Cards = append(cards.Cards, slices.Repeat([]*operation{&operations[i]}, op.weight)...)
	}
	for running.Err() == nil {
		op := cards.Draw()
		favour := w.random.IntN(2) == 0
		if wanted := w.wanted.Load(); wanted != nil && favour {
			op = wanted
		}
		w.url = PickOne(w.random, w.urls)
		if w.do(op) != nil {
			loop.Sleep(running, Scaled(50*time.Millisecond, time.Second))
		}
	}
}

func (w *worker) do(op *operation) error {
	err := op.run(w)
	switch {
	case errors.Is(err, errNothingToDo):
	case err == nil:
		w.operations.add(op.name)
	case w.ctx.Err() != nil:
		w.violation("%s: %q was still waiting %s after the last fault was healed", w.name, op.name, Patience)
	}
	return err
}

func (w *worker) close() {
	for _, c := range w.clients {
		c.Close()
	}
}

// unique returns a word that the run has not used before.
func (w *worker) unique() string {
	w.serial++
	return fmt.Sprint(w.name, "n", w.serial)
}

// call makes one request as a tenant. It writes the journal, and reports the answers that no fault justifies.
func (w *worker) call(tenant, what string, request func(*client.Client) error) error {
	c := w.clients[[2]string{w.url, tenant}]
	if c == nil {
		var err error
		c, err = client.New(w.url, w.key)
		if err != nil {
			return err
		}
		c.ActAs = tenant
		w.clients[[2]string{w.url, tenant}] = c
	}
	start := time.Now()
	err := request(c)
	answer := "ok"
	refusal, isRefusal := errors.AsType[*client.Error](err)
	if isRefusal {
		answer = fmt.Sprint(refusal.Status, " ", refusal.Code, ": ", refusal.Message)
	} else if err != nil {
		answer = err.Error()
	}
	w.journal.add("%s via %s as %q since %s: %s: %s", w.name, []string{"up", "api"}[slices.Index(w.urls, w.url)],
		tenant, start.Format("04:05.000"), what, answer)
	if isRefusal && (refusal.Status == http.StatusInternalServerError || refusal.Code == "internal") {
		w.violation("%s: %s: %s", w.name, what, answer)
	}
	return err
}

// callSandbox is call that also reports a sandbox which has vanished.
func (w *worker) callSandbox(sb *sandboxModel, what string, request func(*client.Client) error) error {
	start := time.Now()
	err := w.call(sb.tenant, what+" "+sb.id, request)
	// A lost sandbox goes with its tenant.
	if client.IsCode(err, "sandbox_not_found") && !sb.mayBeGone(start) && sb.tenant != passingTenant {
		w.violation("%s: sandbox %s is not found, and nobody has deleted it", w.name, sb.id)
	}
	return err
}

// remove deletes an object.
func (w *worker) remove(o *object, what string, request func(*client.Client) error) error {
	start := time.Now()
	finish := o.existence.begin(gone)
	err := w.call(o.tenant, what+" "+o.id, request)
	finish(outcomeOf(err))
	missing := client.IsCode(err, "sandbox_not_found") || client.IsCode(err, "not_found")
	if missing && !o.mayBeGone(start) && o.tenant != passingTenant {
		w.violation("%s: %s %s: it is not found, and nobody has deleted it", w.name, what, o.id)
	}
	// For the passing tenant, it may be the tenant that is missing.
	if err == nil || missing && o.tenant != passingTenant {
		o.deleted.Store(true)
	}
	return err
}

// poll repeats done until it says so, for as long as the round lasts, and at most for limit.
func (w *worker) poll(limit time.Duration, done func() bool) error {
	giveUp := time.Now().Add(limit)
	for !done() {
		if time.Now().After(giveUp) || !loop.Sleep(w.running, Scaled(250*time.Millisecond, 3*time.Second)) {
			return errors.New("it has not happened yet")
		}
	}
	return nil
}
