package faults

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// This file has the operations on volumes, templates and tenants.

const volumeMiB = 32

// uploadedFiles are the files that workers replace in each volume.
var uploadedFiles = []string{"/upload-a", "/upload-b"}

// uploadBody is large enough to travel in several pieces. Its first line tells whether all the rest is right.
func uploadBody(value string) string { return strings.Repeat(value+"\n", (5<<19)/(len(value)+1)) }

func (w *worker) createAnyVolume() error {
	tenant := w.anyTenant()
	if live := w.model.volumes.live(tenant); len(live) >= maxVolumesEach {
		if err := w.deleteVolume(PickOne(w.random, live)); err != nil {
			return err
		}
	}
	return w.createVolume(tenant)
}

func (w *worker) createVolume(tenant string) error {
	name := w.unique()
	err := w.call(tenant, "create the volume "+name, func(c *client.Client) error {
		return ErrorOf(c.CreateVolume(w.ctx, client.VolumeRequest{Name: name, SizeMiB: volumeMiB}))
	})
	v := &volumeModel{object: newObject(tenant)}
	v.id = name
	switch outcomeOf(err) {
	case applied:
		w.model.volumes.add(v)
	case unclear:
		w.model.unclearVolumes.add(v)
	}
	return err
}

func (w *worker) upload() error {
	v := PickOne(w.random, w.model.volumes.live(""))
	if v == nil {
		return w.createVolume(w.anyTenant())
	}
	path, value := PickOne(w.random, uploadedFiles), w.unique()
	finish := v.file(path).begin(value)
	err := w.call(v.tenant, fmt.Sprintf("upload %s to %s in %s", value, path, v.id), func(c *client.Client) error {
		return ErrorOf(c.WriteVolumeFile(w.ctx, v.id, path, strings.NewReader(uploadBody(value))))
	})
	finish(outcomeOf(err))
	return err
}

func (w *worker) deleteAnyVolume() error {
	v := PickOne(w.random, w.model.volumes.live(""))
	if v == nil {
		return errNothingToDo
	}
	return w.deleteVolume(v)
}

func (w *worker) deleteVolume(v *volumeModel) error {
	return w.remove(v.object, "delete the volume", func(c *client.Client) error { return c.DeleteVolume(w.ctx, v.id) })
}

// build makes a template whose file /marker tells it from every other.
func (w *worker) build() error {
	tenant, marker := w.anyTenant(), w.unique()
	step := "RUN echo " + marker + " > /marker"
	req := client.BuildRequest{Name: rebuiltTemplate, From: steadyTemplate, Dockerfile: step}
	finish := w.model.templates[tenant].begin(marker)
	var build *client.Build
	err := w.call(tenant, "build "+marker, func(c *client.Client) (err error) {
		build, err = c.StartBuild(w.ctx, req)
		return err
	})
	if err != nil {
		finish(outcomeOf(err))
		return err
	}
	err = w.poll(Patience, func() bool {
		err := w.call(tenant, "get the build "+build.ID, func(c *client.Client) error {
			now, err := c.Build(w.ctx, build.ID)
			if err == nil {
				build = now
			}
			return err
		})
		return err == nil && build.Status != "building"
	})
	if err != nil {
		return err
	}
	w.journal.add("the build %s of %s is %s %s", build.ID, marker, build.Status, build.Error)
	if build.Status != "ready" {
		finish(rejected)
		return errors.New(build.Error)
	}
	finish(applied)
	return nil
}

func (w *worker) tenantsWithTemplate() []string {
	return slices.DeleteFunc(slices.Clone(faultTenants), func(tenant string) bool {
		return strings.Join(w.model.templates[tenant].values(time.Now()), "") == ""
	})
}

func (w *worker) deleteAnyTemplate() error {
	tenant := PickOne(w.random, w.tenantsWithTemplate())
	if tenant == "" {
		return errNothingToDo
	}
	return w.deleteTemplate(tenant)
}

func (w *worker) deleteTemplate(tenant string) error {
	finish := w.model.templates[tenant].begin("")
	err := w.call(tenant, "delete the template", func(c *client.Client) error {
		return c.DeleteTemplate(w.ctx, rebuiltTemplate)
	})
	finish(outcomeOf(err))
	return err
}

// emptyTenant deletes what the model knows of, apart from the sandboxes that keep accepts.
// A failure shows later, when the tenant is found to hold something.
func (w *worker) emptyTenant(tenant string, keep func(*sandboxModel) bool) {
	for _, sb := range slices.DeleteFunc(w.model.sandboxes.live(tenant), keep) {
		_ = w.deleteSandbox(sb)
	}
	for _, s := range w.model.snapshots.live(tenant) {
		_ = w.deleteSnapshot(s)
	}
	for _, v := range w.model.volumes.live(tenant) {
		_ = w.deleteVolume(v)
	}
	if slices.Contains(w.tenantsWithTemplate(), tenant) {
		_ = w.deleteTemplate(tenant)
	}
}

// recreateTenant leaves the lost sandboxes for the tenant to take along. Other workers go on using the tenant.
func (w *worker) recreateTenant() error {
	w.emptyTenant(passingTenant, func(sb *sandboxModel) bool { return w.model.excused(loss{sb.id, "crashed"}) })
	start := time.Now()
	deleteErr := w.call("", "delete the tenant", func(c *client.Client) error {
		return c.DeleteTenant(w.ctx, passingTenant)
	})
	if deleteErr == nil {
		markDeleted(w.model.sandboxes.live(passingTenant), start)
		markDeleted(w.model.snapshots.live(passingTenant), start)
		markDeleted(w.model.volumes.live(passingTenant), start)
	}
	putErr := w.putTenant(passingTenant)
	return errors.Join(deleteErr, putErr)
}

func markDeleted[T interface{ base() *object }](all []T, madeBefore time.Time) {
	for _, o := range all {
		if o.base().acknowledged.Before(madeBefore) {
			o.base().deleted.Store(true)
		}
	}
}

func (w *worker) putTenant(tenant string) error {
	return w.call("", "put the tenant "+tenant, func(c *client.Client) error {
		return ErrorOf(c.PutTenant(w.ctx, tenant, client.TenantRequest{}))
	})
}
