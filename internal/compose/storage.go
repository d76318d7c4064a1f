package compose

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/go-units"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
)

// maxCopies bounds the builds that one service's bind mounts cost.
const maxCopies = 32

// Storage is what a service has mounted. Each mount is first a folder in wire.StagingDir, and then bound to its place.
type Storage struct {
	// Copies are the sources of its bind mounts, which are added to its image.
	Copies []Copy
	// Shared maps a folder to the number of the project's volume that is mounted there.
	Shared  map[string]int
	Volumes []wire.Volume
	Mounts  []wire.Mount
}

// Copy is a file or a folder of the caller's, and the folder of the image that is to hold it.
type Copy struct {
	Archive
	Dir string
}

type source struct{ kind, name string }

func sourceOf(v types.ServiceVolumeConfig) source { return source{v.Type, path.Clean(v.Source)} }

// sharedSources numbers the sources that are mounted more than once, and that some service may write to.
func sharedSources(p *types.Project) map[source]int {
	uses, written := map[source]int{}, map[source]bool{}
	for _, s := range p.Services {
		for _, v := range s.Volumes {
			if v.Source != "" {
				uses[sourceOf(v)]++
				written[sourceOf(v)] = written[sourceOf(v)] || !v.ReadOnly || v.Type == types.VolumeTypeVolume
			}
		}
	}
	shared := map[source]int{}
	byName := func(a, b source) int { return strings.Compare(a.kind+a.name, b.kind+b.name) }
	for _, each := range slices.SortedFunc(maps.Keys(uses), byName) {
		if uses[each] > 1 && written[each] {
			shared[each] = len(shared)
		}
	}
	return shared
}

type storagePlanner struct {
	Storage
	in     *inputs
	shared map[source]int
}

func (in *inputs) storageOf(s types.ServiceConfig, p *types.Project, shared map[source]int) (Storage, error) {
	plan := storagePlanner{Storage: Storage{Shared: map[string]int{}}, in: in, shared: shared}
	var errs []error
	for _, v := range s.Volumes {
		errs = append(errs, plan.addVolume(v))
	}
	for _, entry := range s.Tmpfs {
		errs = append(errs, plan.addTmpfs(entry))
	}
	for _, use := range s.Configs {
		file := types.FileObjectConfig(p.Configs[use.Source])
		errs = append(errs, plan.addFile(types.FileReferenceConfig(use), file, "/"))
	}
	for _, use := range s.Secrets {
		file := types.FileObjectConfig(p.Secrets[use.Source])
		errs = append(errs, plan.addFile(types.FileReferenceConfig(use), file, "/run/secrets"))
	}
	for _, mount := range plan.Mounts {
		if !path.IsAbs(mount.Target) || mount.Target == "/" {
			errs = append(errs, fmt.Errorf("the mount point %q must be an absolute path other than /", mount.Target))
		}
	}
	if len(plan.Copies) > maxCopies {
		errs = append(errs, fmt.Errorf("it may have %d bind mounts", maxCopies))
	}
	return plan.Storage, errors.Join(errs...)
}

func stagingDir(kind string, number int) string {
	return fmt.Sprint(wire.StagingDir, "/", kind, "/", number)
}

func (p *storagePlanner) addVolume(v types.ServiceVolumeConfig) error {
	if v.Type == types.VolumeTypeTmpfs {
		size := int64(cmp.Or(v.Tmpfs, &types.ServiceVolumeTmpfs{}).Size)
		p.Mounts = append(p.Mounts, wire.Mount{Kind: wire.MountTmpfs, Target: v.Target, Size: size})
		return nil
	}
	number, isShared := p.shared[sourceOf(v)]
	volume := wire.Volume{Dir: stagingDir("volumes", len(p.Volumes)), From: v.Target}
	if v.Volume != nil && v.Volume.NoCopy {
		volume.From = ""
	}
	if v.Type == types.VolumeTypeBind {
		copied := p.addCopy(v.Source)
		switch {
		case copied.Missing && (v.Bind == nil || !bool(v.Bind.CreateHostPath)):
			return fmt.Errorf("there is no file or folder %s", v.Source)
		case copied.IsFile && isShared:
			return refuse([]string{"the file " + v.Source + ", which services share and may write to; add :ro"})
		case copied.IsFile:
			p.bind(path.Join(copied.Dir, apitype.MountedFile), v.Target, v.ReadOnly)
			return nil
		}
		volume.From = copied.Dir
	}
	if isShared {
		volume.Dir, volume.Shared = stagingDir("shared", number), true
		p.Shared[volume.Dir] = number
	}
	p.Volumes = append(p.Volumes, volume)
	p.bind(volume.Dir, v.Target, v.ReadOnly)
	return nil
}

// addCopy gives a missing source a folder too, which the agent makes.
func (p *storagePlanner) addCopy(name string) Copy {
	archive := p.in.get(apitype.ComposeNeed{Kind: apitype.NeedMount, Name: path.Clean(name)})
	copied := Copy{archive, stagingDir("copies", len(p.Mounts))}
	if !copied.Missing {
		p.Copies = append(p.Copies, copied)
	}
	return copied
}

func (p *storagePlanner) bind(from, to string, readOnly bool) {
	p.Mounts = append(p.Mounts, wire.Mount{Kind: wire.MountBind, Source: from, Target: to, ReadOnly: readOnly})
}

func (p *storagePlanner) addTmpfs(entry string) error {
	target, options, _ := strings.Cut(entry, ":")
	mount := wire.Mount{Kind: wire.MountTmpfs, Target: path.Clean(target)}
	for option := range strings.SplitSeq(options, ",") {
		name, value, _ := strings.Cut(option, "=")
		size, err := units.RAMInBytes(value)
		switch {
		case name == "size" && err == nil:
			mount.Size = size
		case !slices.Contains([]string{"", "rw", "exec", "nosuid", "mode=1777"}, option):
			return refuse([]string{"the option " + option + " of tmpfs"})
		}
	}
	p.Mounts = append(p.Mounts, mount)
	return nil
}

// addFile mounts a config or a secret. As under Docker, one that comes from a file keeps that file's mode.
func (p *storagePlanner) addFile(use types.FileReferenceConfig, file types.FileObjectConfig, folder string) error {
	target := cmp.Or(use.Target, use.Source)
	if !path.IsAbs(target) {
		target = path.Join(folder, target)
	}
	if file.File != "" {
		return p.addVolume(types.ServiceVolumeConfig{
			Type: types.VolumeTypeBind, Source: file.File, Target: target, ReadOnly: true,
		})
	}
	content := file.Content
	if file.Environment != "" {
		var set bool
		content, set = p.in.variable(file.Environment)
		if !set {
			return fmt.Errorf("%s needs the variable %s", use.Source, file.Environment)
		}
	}
	uid, uidErr := strconv.Atoi(cmp.Or(use.UID, "0"))
	gid, gidErr := strconv.Atoi(cmp.Or(use.GID, "0"))
	if uidErr != nil || gidErr != nil {
		return fmt.Errorf("the uid and the gid of %s must be numbers", use.Source)
	}
	mode := uint32(*cmp.Or(use.Mode, new(types.FileMode(0o444))))
	p.Mounts = append(p.Mounts, wire.Mount{
		Kind: wire.MountFile, Target: target, Content: []byte(content), Mode: mode, UID: uid, GID: gid,
	})
	return nil
}
