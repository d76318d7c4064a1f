package faults

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/host/build"
	"github.com/hearth-sandbox/hearth/internal/host/volumes"
	"github.com/hearth-sandbox/hearth/internal/model"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// spareSlots is how many network slots a host keeps ready.
const spareSlots = 4

// spareMachines is how many runtimes it keeps started.
const spareMachines = 2

func (c *checker) checkLeaks() {
	c.awaitNone("miscounted or without an owner", func() []string {
		return slices.Concat(c.miscountedUse(), c.miscountedVolumes(), c.strayMachineParts(), c.strayFiles())
	})
	c.checkBucket()
}

// miscountedUse compares each tenant's use with a recount of what it and those below it can see.
func (c *checker) miscountedUse() (wrong []string) {
	type holding struct {
		tenant string
		client.Use
		bytes int64
	}
	var holdings []holding
	root := c.as("")
	for _, sb := range Must(root.List(c.ctx, client.ListOptions{Limit: 1000}))(c.t).Sandboxes {
		h := holding{tenant: sb.Tenant}
		if sb.State == "running" || sb.State == "paused" {
			h.Use = client.Use{Sandboxes: 1, VCPUs: int64(sb.VCPUs), MemoryMiB: int64(sb.MemoryMiB)}
		}
		if sb.State != "lost" { // the API does not show the size of a sandbox's last suspend
			require.NoError(c.t, c.db.QueryRow(ctx, `SELECT coalesce(sum(b.stored_bytes), 0)
				FROM sandboxes s JOIN builds b ON b.id = s.snapshot WHERE s.id = $1`, sb.ID).Scan(&h.bytes))
		}
		holdings = append(holdings, h)
	}
	for _, s := range Must(root.Snapshots(c.ctx, "", ""))(c.t).Snapshots {
		holdings = append(holdings, holding{tenant: s.Tenant, bytes: s.StoredBytes})
	}
	tenants := Must(root.Tenants(c.ctx, ""))(c.t).Tenants
	for _, tenant := range tenants {
		for _, v := range Must(c.as(tenant.Path).Volumes(c.ctx))(c.t).Volumes {
			holdings = append(holdings, holding{tenant: v.Tenant, bytes: int64(v.SizeMiB) << 20})
		}
		for _, pulled := range Must(c.as(tenant.Path).Images(c.ctx, ""))(c.t).Images {
			holdings = append(holdings, holding{tenant: tenant.Path, bytes: pulled.StoredBytes})
		}
		for _, template := range c.ownTemplates(tenant.Path) {
			built := Must(root.Build(c.ctx, template.Build))(c.t)
			holdings = append(holdings, holding{tenant: template.Tenant, bytes: built.StoredBytes})
		}
	}
	for _, tenant := range tenants {
		var sum holding
		for _, h := range holdings {
			if model.Within(h.tenant, tenant.Path) {
				sum.Sandboxes += h.Sandboxes
				sum.VCPUs += h.VCPUs
				sum.MemoryMiB += h.MemoryMiB
				sum.bytes += h.bytes
			}
		}
		sum.StorageMiB = (sum.bytes + 1<<20 - 1) >> 20
		if sum.Use != tenant.Use {
			wrong = append(wrong, fmt.Sprintf("tenant %q uses %+v and sees %+v", tenant.Path, tenant.Use, sum.Use))
		}
	}
	return wrong
}

// miscountedVolumes also finds the files in volumes that no call has written.
func (c *checker) miscountedVolumes() (wrong []string) {
	const block = 4096
	for _, v := range c.model.volumes.live("") {
		api := c.as(v.tenant)
		var recount int64
		for _, file := range Must(api.ReadVolumeDir(c.ctx, v.id, "/", 1))(c.t).Files {
			recount += block + (file.Size+block-1)/block*block
			if _, known := v.files.Load(file.Path); !known && file.Path != nameFile {
				wrong = append(wrong, fmt.Sprintf("the file %s in volume %s", file.Path, v.id))
			}
		}
		if used := *Must(api.Volume(c.ctx, v.id))(c.t).UsedBytes; used != recount {
			wrong = append(wrong, fmt.Sprintf("volume %s uses %d bytes and shows %d", v.id, used, recount))
		}
	}
	return wrong
}

// strayMachineParts traces every folder, cgroup, process, network namespace and mount to a row of the database.
func (c *checker) strayMachineParts() []string {
	machine := c.host.MachineName(c.t)
	runDir, dir := "/run/"+machine, c.host.Dir+"/sandboxes"
	owners := c.column(`SELECT id || '-' || generation FROM sandboxes WHERE released_at IS NULL
		UNION ALL SELECT id || '-1' FROM warm`)
	folders := NamesIn(dir)
	strays := Unowned("the row without a machine", owners, folders)

	var groups, slots []string
	for _, name := range owners {
		var parts struct{ Slot, Group string }
		text, _ := os.ReadFile(filepath.Join(dir, name, "parts.json"))
		_ = json.Unmarshal(text, &parts) // without it, the machine's parts are reported
		groups = append(groups, parts.Group)
		slots = append(slots, parts.Slot)
	}
	hasGuest := func(name string) bool { return !strings.HasPrefix(name, "spare-") }
	spares := slices.DeleteFunc(slices.Clone(folders), hasGuest)
	spares = spares[:min(len(spares), spareMachines)]
	owners = append(owners, spares...)
	groups = append(groups, spares...)

	strays = append(strays, Unowned("the folder", folders, owners)...)
	strays = append(strays, Unowned("the cgroup", cgroupsBelow(machine), groups)...)
	strays = append(strays, c.strayProcesses(machine)...)
	if Runtime == "gvisor" {
		strays = append(strays, Unowned("the runtime's state", NamesIn(runDir+"/vmm"), groups)...)
	}
	if free := Unowned("the network namespace", NamesIn(runDir+"/slots"), slots); len(free) > spareSlots+len(spares) {
		strays = append(strays, free...)
	}
	strays = append(strays, Unowned("the disk", NamesIn(runDir+"/disks/machines"), owners)...)
	for _, name := range NamesIn(runDir + "/disks/saved") {
		if of, _, _ := strings.Cut(name, "@"); len(c.host.Artifacts("snapshots", of)) == 0 {
			strays = append(strays, "the saved disk "+name)
		}
	}
	ownedPaths := []string{runDir + "/postgres/", runDir + "/slots/", runDir + "/disks/", runDir + "/loading/files/"}
	for _, name := range owners {
		ownedPaths = append(ownedPaths, filepath.Join(dir, name)+"/", filepath.Join(runDir, "vmm", name)+"/")
	}
	return append(strays, c.strayMounts([]string{runDir + "/", c.host.Dir + "/"}, ownedPaths)...)
}

func cgroupsBelow(machine string) (names []string) {
	for _, pattern := range []string{"/sys/fs/cgroup/%s/*/cgroup.procs", "/sys/fs/cgroup/*/%s/*/cgroup.procs"} {
		files, _ := filepath.Glob(fmt.Sprintf(pattern, machine))
		for _, file := range files {
			names = append(names, filepath.Base(filepath.Dir(file)))
		}
	}
	return names
}

// strayProcesses finds those that run a program from the data folder, or name a path in it, outside every sandbox.
func (c *checker) strayProcesses(machine string) (strays []string) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		program, _ := os.Readlink(dir + "/exe")
		arguments, _ := os.ReadFile(dir + "/cmdline")
		command := program + " " + strings.ReplaceAll(string(arguments), "\x00", " ")
		if !strings.Contains(command, c.host.Dir+"/") {
			continue
		}
		if group, _ := os.ReadFile(dir + "/cgroup"); !strings.Contains(string(group), "/"+machine+"/") {
			strays = append(strays, fmt.Sprintf("the process %s: %.200s", dir, command))
		}
	}
	return strays
}

func (c *checker) strayMounts(roots, owned []string) (strays []string) {
	isBelow := func(path string, dirs []string) bool {
		return slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(path+"/", dir) })
	}
	for line := range strings.Lines(string(Must(os.ReadFile("/proc/self/mountinfo"))(c.t))) {
		mountPoint := strings.Fields(line)[4]
		if isBelow(mountPoint, roots) && !isBelow(mountPoint, owned) {
			strays = append(strays, "the mount "+mountPoint)
		}
	}
	loops, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, loop := range loops {
		if file, _ := os.ReadFile(loop); isBelow(string(file), roots) && string(file) != c.host.Dir+"/disks.img\n" {
			strays = append(strays, "the loop device of "+string(file))
		}
	}
	return strays
}

const namedArtifacts = `SELECT DISTINCT unnest(artifacts) FROM builds`

// strayFiles traces the artifacts and the volumes' folders to rows.
func (c *checker) strayFiles() []string {
	// What a crash has left is set aside for a week, which is made to have passed.
	Must(c.db.Exec(ctx, `UPDATE artifacts SET set_aside_at = 'epoch' WHERE name IN (
		SELECT name FROM artifacts WHERE set_aside_at > 'epoch' FOR UPDATE SKIP LOCKED)`))(c.t)
	dir := c.host.Dir + "/artifacts/"
	named := c.column(namedArtifacts)
	templates := append(c.column(`SELECT id FROM builds WHERE kind = 'template' AND status = 'ready'`), "base")
	snapshots := slices.DeleteFunc(NamesIn(dir+"snapshots"), func(name string) bool {
		parts := strings.Split(name, ".")
		return parts[0] == "template" && slices.Contains(templates, parts[1])
	})
	isBase := func(name string) bool { return strings.HasPrefix(name, "base-") }
	return slices.Concat(
		Unowned("the snapshot", snapshots, named),
		Unowned("the image", slices.DeleteFunc(NamesIn(dir+"images"), isBase), named),
		Unowned("the layer", NamesIn(dir+"layers"), append(c.layersOfCachedSteps(), named...)),
		Unowned("the pack", NamesIn(dir+"packs"), named),
		Unowned("the expanded file", c.unlinkedExpansions(), nil),
		Unowned("the kit", NamesIn(dir+"kits"), named),
		Unowned("the scratch folder", NamesIn(dir+"scratch"), nil),
		Unowned("the volume's folder", NamesIn(c.host.Dir+"/volumes"),
			append(c.column(`SELECT id FROM volumes`), volumes.LabelDir)),
	)
}

// unlinkedExpansions are the whole files of snapshots that no machine maps.
func (c *checker) unlinkedExpansions() []string {
	return slices.DeleteFunc(Must(filepath.Glob(c.host.DisksDir(c.t)+"/expanded/*/*"))(c.t), func(path string) bool {
		var stat syscall.Stat_t
		return syscall.Stat(path, &stat) != nil || stat.Nlink > 1
	})
}

func (c *checker) layersOfCachedSteps() []string {
	builder := build.Builder{Dir: c.host.Dir + "/builds"}
	return slices.Collect(maps.Keys(builder.Kept()))
}

// checkBucket runs the collector as if weeks had passed. The bucket must then hold what the database names.
func (c *checker) checkBucket() {
	before := c.column(namedArtifacts)
	CollectBucket(c.t, c.host.DatabaseURL(c.t), c.bucket.URL, 0)

	var stored, whole []string
	for object := range c.bucket.Direct.ListObjectsIter(c.ctx, BucketName, minio.ListObjectsOptions{Recursive: true}) {
		require.NoError(c.t, object.Err)
		if object.Key == "hearth-cluster" {
			continue
		}
		name := strings.Split(object.Key, "/")[1]
		stored = append(stored, name)
		if filepath.Base(object.Key) == "manifest.json" {
			whole = append(whole, name)
		}
	}
	wrong := Unowned("has the unowned artifact", slices.Compact(stored), before)
	wrong = append(wrong, Unowned("lacks the artifact", c.column(namedArtifacts), whole)...)
	for upload := range c.bucket.Direct.ListIncompleteUploads(c.ctx, BucketName, "", true) {
		require.NoError(c.t, upload.Err)
		wrong = append(wrong, "has an unfinished upload of "+upload.Key)
	}
	if len(wrong) > 0 {
		c.violation("the bucket %s", strings.Join(wrong, ", and "))
	}
}
