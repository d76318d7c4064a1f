package gvisor

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/hearth-sandbox/hearth/internal/guest/layer"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/platform"
)

// agentPath is the agent, or the folder of its image. Stored images tell by it that they run under gVisor.
const agentPath = "/dev/.hearth-guest"

// capabilities hold inside gVisor's kernel only, where root is as much root as in a microVM.
var capabilities = strings.Fields(`
	CAP_AUDIT_WRITE CAP_CHOWN CAP_DAC_OVERRIDE CAP_DAC_READ_SEARCH CAP_FOWNER CAP_FSETID CAP_IPC_LOCK
	CAP_IPC_OWNER CAP_KILL CAP_MKNOD CAP_NET_ADMIN CAP_NET_BIND_SERVICE CAP_NET_RAW CAP_SETFCAP CAP_SETGID
	CAP_SETPCAP CAP_SETUID CAP_SYS_ADMIN CAP_SYS_CHROOT CAP_SYS_NICE CAP_SYS_PTRACE CAP_SYS_RESOURCE`)

// baseSpec has neither a root nor the agent's file.
func baseSpec(cfg vmm.Config, agent string) *specs.Spec {
	sharedMemorySize := fmt.Sprintf("size=%dm", cfg.MemoryMiB/2)
	spec := &specs.Spec{
		Version:     specs.Version,
		Hostname:    "hearth",
		Root:        &specs.Root{Path: "empty"},
		Annotations: map[string]string{},
		Process: &specs.Process{
			Args: []string{agent, fmt.Sprintf("-max-pids=%d", cfg.GuestPIDs())},
			Cwd:  "/",
			Capabilities: &specs.LinuxCapabilities{
				Bounding: capabilities, Effective: capabilities, Permitted: capabilities,
			},
			Rlimits: []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 65536, Hard: 65536}},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc"},
			{Destination: "/sys", Type: "sysfs"},
			{Destination: "/sys/fs/cgroup", Type: "cgroup"},
			{Destination: "/dev", Type: "dev"},
			{Destination: "/dev/shm", Type: "tmpfs", Options: []string{"mode=1777", sharedMemorySize}},
		},
		Linux: &specs.Linux{RootfsPropagation: "rslave", Namespaces: []specs.LinuxNamespace{
			{Type: specs.PIDNamespace},
			{Type: specs.MountNamespace},
			{Type: specs.IPCNamespace},
			{Type: specs.UTSNamespace},
			{Type: specs.NetworkNamespace, Path: cfg.Slot.GuestPath()},
		}},
	}
	if runtime.GOARCH == "amd64" { // gVisor can hide no feature on ARM, and a restored guest keeps its own
		spec.Annotations[cpuAnnotation] = strings.Join(guestFeatures(platform.Local().CPUFeatures), ",")
	}
	return spec
}

func agentBind(cfg vmm.Config) specs.Mount {
	source := filepath.Join(cfg.Kit, agentFile)
	return specs.Mount{Destination: agentPath, Type: "bind", Source: source, Options: []string{"bind", "ro"}}
}

func imageMount(destination, image string) specs.Mount {
	return specs.Mount{Destination: destination, Type: "erofs", Source: image, Options: []string{"ro"}}
}

// goferlessSpec has no root.
func goferlessSpec(cfg vmm.Config) *specs.Spec {
	spec := baseSpec(cfg, agentPath+"/"+agentFile)
	spec.Mounts = append(spec.Mounts, imageMount(agentPath, agentImage(cfg.Kit)))
	// This gives it the seccomp filter of a sandbox that has volumes, which it may get later.
	spec.Annotations["io.kubernetes.cri.container-type"] = "sandbox"
	return spec
}

// placeholderSpec is what a sandbox is created with before its root is known. Nothing of it is ever mounted.
func placeholderSpec(cfg vmm.Config) *specs.Spec {
	spec := baseSpec(cfg, agentPath)
	spec.Mounts = nil
	setRootImage(spec, agentImage(cfg.Kit), "memory")
	return spec
}

// writeBundle makes cfg.Dir an OCI bundle whose root is the image under a private, bounded layer.
func writeBundle(spec *specs.Spec, cfg vmm.Config) error {
	if err := os.Mkdir(cfg.Dir+"/empty", 0o755); err != nil {
		return err
	}
	if len(cfg.Root.Layers) == 0 {
		setFlatRoot(spec, cfg)
	} else if err := setLayeredRoot(spec, cfg); err != nil {
		return err
	}
	return writeSpec(spec, cfg.Dir)
}

func writeSpec(spec *specs.Spec, bundle string) error {
	data, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	return os.WriteFile(bundle+"/config.json", data, 0o600)
}

func setRootImage(spec *specs.Spec, image, overlay string) {
	spec.Annotations["dev.gvisor.spec.rootfs.type"] = "erofs"
	spec.Annotations["dev.gvisor.spec.rootfs.source"] = image
	spec.Annotations["dev.gvisor.spec.rootfs.overlay"] = overlay
}

func setFlatRoot(spec *specs.Spec, cfg vmm.Config) {
	setRootImage(spec, cfg.Root.Flat, "dir="+cfg.Dir)
	spec.Annotations["dev.gvisor.spec.rootfs.options"] = fmt.Sprintf("size=%dm", cfg.DiskMiB)
}

// setLayeredRoot mounts the parts for the agent to join, because runsc's own overlay has only one lower layer.
// The disk is a tmpfs whose pages are in a file.
func setLayeredRoot(spec *specs.Spec, cfg vmm.Config) error {
	disk := cfg.Dir + "/disk"
	if err := os.Mkdir(disk, 0o700); err != nil {
		return err
	}
	diskOptions := []string{"rw", fmt.Sprintf("size=%dm", cfg.DiskMiB)}
	setRootImage(spec, cfg.Root.Layers[0], "memory") // it only holds the mount points
	maps.Copy(spec.Annotations, map[string]string{
		"dev.gvisor.spec.mount.disk.source":  disk,
		"dev.gvisor.spec.mount.disk.type":    "tmpfs",
		"dev.gvisor.spec.mount.disk.share":   "container",
		"dev.gvisor.spec.mount.disk.options": strings.Join(diskOptions, ","),
	})
	spec.Mounts = append(spec.Mounts, specs.Mount{
		Destination: layer.MountDir + "/" + layer.DiskName, Type: "bind", Source: disk, Options: diskOptions,
	})
	files := cfg.Root.Layers
	plan := strings.Repeat(string(layer.Separate), len(files))
	if cfg.Root.Flat != "" {
		files = slices.Concat([]string{cfg.Root.Flat}, files)
		plan = string(layer.Flat) + plan
	}
	for i, file := range files {
		spec.Mounts = append(spec.Mounts, imageMount(fmt.Sprint(layer.MountDir, "/", i), file))
	}
	spec.Process.Args = append(spec.Process.Args, "-root="+plan)
	return nil
}
