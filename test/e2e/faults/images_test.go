package faults

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// This file has the operations on images, and rollbacks.

// faultImages share one layer, and have one each of their own.
var faultImages = []string{"task:0", "task:1", "task:2"}

func (r *faultRun) prepareImages() {
	reg := StartRegistry(r.t)
	common := append(Busybox(r.t), TarFile("pulled", "", 0o644))
	common = append(common, TarFile("large", strings.Repeat("x", 4<<20), 0o644)) // so that it loads on demand
	for _, name := range faultImages {
		reg.Push(r.t, name, Image(r.t, v1.Config{}, common, []TarEntry{TarFile("marker", name, 0o644)}))
	}
}

func (w *worker) anyImage() string { return RegistryHost + "/" + PickOne(w.random, faultImages) }

func (w *worker) createFromImage() error {
	tag := w.unique()
	req := client.CreateRequest{Image: w.anyImage(), Size: Tiny, Env: map[string]string{"TAG": tag}}
	req.PullWaitSeconds = new(Scaled(5, 60))
	return w.create(w.anyTenant(), req, newContent(tag, nil))
}

// pullAgain deletes an image from every tenant first, so that its own layer may have been collected.
func (w *worker) pullAgain() error {
	reference := w.anyImage()
	for _, tenant := range faultTenants {
		_ = w.deleteImage(tenant, reference) // most do not have it
	}
	return w.call(w.anyTenant(), "pull "+reference, func(c *client.Client) error {
		return ErrorOf(c.Pull(w.ctx, reference))
	})
}

func (w *worker) deleteAnyImage() error { return w.deleteImage(w.anyTenant(), w.anyImage()) }

func (w *worker) deleteImage(tenant, reference string) error {
	return w.call(tenant, "delete the image "+reference, func(c *client.Client) error {
		return c.DeleteImage(w.ctx, reference)
	})
}

// checkImages starts one sandbox from each digest, since all tenants that have it share its layers.
func (c *checker) checkImages() {
	checked := map[string]bool{}
	for _, tenant := range faultTenants {
		for _, pulled := range Must(c.as(tenant).Images(c.ctx, ""))(c.t).Images {
			if checked[pulled.Digest] {
				continue
			}
			checked[pulled.Digest] = true
			c.withSandbox(tenant, pulled.Build, content{}, func(sb *sandboxModel) {
				marker := Must(c.runScript(sb, "cat /pulled /marker", "read the marker of"))(c.t)
				if RegistryHost+"/"+marker != pulled.Image {
					c.violation("the image %s of %s holds the marker %q", pulled.Image, tenant, marker)
				}
			})
		}
	}
}

// rollBack takes a snapshot first if no sandbox has one.
func (w *worker) rollBack() error {
	live := w.model.sandboxes.live("")
	for _, s := range w.model.snapshots.live("") {
		if i := slices.IndexFunc(live, func(sb *sandboxModel) bool { return sb.id == s.sandbox }); i >= 0 {
			return w.rollBackTo(live[i], s)
		}
	}
	return errors.Join(onSandbox((*worker).snapshot)(w), errNothingToDo)
}

func (w *worker) rollBackTo(sb *sandboxModel, s *snapshotModel) error {
	var certain, possible []func(outcome)
	for i, file := range s.files {
		values := file.values(time.Now())
		for _, value := range values {
			if len(values) == 1 {
				certain = append(certain, sb.files[i].begin(value))
			} else {
				possible = append(possible, sb.files[i].begin(value))
			}
		}
	}
	finishState := sb.state.begin("running")
	err := w.callSandbox(sb, fmt.Sprint("roll back to ", s.id), func(c *client.Client) error {
		return ErrorOf(c.Rollback(w.ctx, sb.id, s.id))
	})
	finishState(fileOutcome(err))
	if sb.hadShortTimeout.Load() { // waking a suspended sandbox starts its last timeout again
		sb.existence.begin(gone)(optional)
		sb.state.begin("suspended")(unclear)
	}
	result := outcomeOf(err)
	for _, finish := range certain {
		finish(result)
	}
	if result == applied {
		result = optional
	}
	for _, finish := range possible {
		finish(result)
	}
	return err
}
