package compose

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/tree"
	"github.com/compose-spec/compose-go/v2/types"
)

// A key that is in none of these lists is refused, and so is one that Compose gains later.
const (
	topKeys = `name version
		networks.*.name networks.*.driver networks.*.internal networks.*.attachable networks.*.labels.*
		networks.*.ipam.driver networks.*.ipam.config.[].subnet networks.*.ipam.config.[].gateway
		volumes.*.name volumes.*.driver volumes.*.labels.*
		configs.*.name configs.*.file configs.*.content configs.*.environment
		secrets.*.name secrets.*.file secrets.*.environment`

	honouredKeys = `image platform profiles command entrypoint user working_dir tty stdin_open restart
		environment.* env_file.[].path env_file.[].required healthcheck.* depends_on.*.*
		build.context build.dockerfile build.dockerfile_inline build.args.* build.target build.no_cache
		build.network build.platforms
		hostname container_name links extra_hosts.* network_mode networks.*.aliases networks.*.ipv4_address
		volumes.[].type volumes.[].source volumes.[].target volumes.[].read_only volumes.[].volume.nocopy
		volumes.[].bind.create_host_path volumes.[].tmpfs.size tmpfs configs.[].* secrets.[].*
		cpus mem_limit scale deploy.replicas deploy.resources.limits.cpus deploy.resources.limits.memory`

	// keysWithoutEffect ask for what a sandbox has anyway, or matter only to Docker's own host.
	keysWithoutEffect = `init ports.[].* expose labels.* logging.*.* pull_policy stop_grace_period stop_signal
		privileged cap_add security_opt shm_size mem_reservation memswap_limit ulimits.nofile.* ulimits.memlock.*
		deploy.resources.reservations.cpus deploy.resources.reservations.memory develop.*.*.* attach
		build.labels.* build.tags build.cache_from build.cache_to build.pull build.shm_size
		volumes.[].consistency volumes.[].bind.selinux`
)

var supported = sync.OnceValue(func() []tree.Path {
	var paths []tree.Path
	for key := range strings.FieldsSeq(topKeys) {
		paths = append(paths, tree.Path(key))
	}
	for key := range strings.FieldsSeq(honouredKeys + " " + keysWithoutEffect) {
		paths = append(paths, tree.Path("services.*."+key))
	}
	return paths
})

func refuse(names []string) error {
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	return fmt.Errorf("a sandbox cannot honour %s", strings.Join(slices.Compact(names), ", "))
}

// namesOf leaves out the keys that are false, and those of services that are not to start.
func namesOf(found []loader.UnsupportedAttribute, disabled types.Services) []string {
	var names []string
	for _, key := range found {
		parts := key.Path.Parts()
		if len(parts) > 1 && parts[0] == "services" && disabled[parts[1]].Name != "" {
			continue
		}
		if on, isSwitch := key.Value.(bool); on || !isSwitch {
			names = append(names, strings.ReplaceAll(key.Path.String(), ".[]", ""))
		}
	}
	return names
}

// choices collects the keys whose value is none of those that can be honoured.
type choices []string

func (c *choices) check(key, value string, allowed ...string) {
	if value != "" && !slices.Contains(allowed, value) {
		*c = append(*c, key+": "+value)
	}
}

func unsupportedValues(p *types.Project) []string {
	var c choices
	for name, network := range p.Networks {
		c.check("networks."+name+".driver", network.Driver, "bridge")
		c.check("networks."+name+".ipam.driver", network.Ipam.Driver, "default")
	}
	for name, volume := range p.Volumes {
		c.check("volumes."+name+".driver", volume.Driver, "local")
	}
	for name, s := range p.Services {
		c.checkService("services."+name+".", s)
	}
	return c
}

func (c *choices) checkService(prefix string, s types.ServiceConfig) {
	c.check(prefix+"network_mode", s.NetworkMode, "none", "bridge")
	c.check(prefix+"platform", s.Platform, "linux/amd64", "linux/x86_64")
	c.check(prefix+"deploy.replicas", fmt.Sprint(s.GetScale()), "1")
	for _, option := range s.SecurityOpt {
		c.check(prefix+"security_opt", strings.Replace(option, "=", ":", 1),
			"seccomp:unconfined", "apparmor:unconfined", "label:disable")
	}
	for _, volume := range s.Volumes {
		c.check(prefix+"volumes.type", volume.Type, types.VolumeTypeBind, types.VolumeTypeVolume, types.VolumeTypeTmpfs)
		if volume.Type == types.VolumeTypeBind && isOnHost(volume.Source) {
			*c = append(*c, prefix+"volumes: "+volume.Source+", which is not a relative path")
		}
	}
	if s.Build == nil {
		return
	}
	c.check(prefix+"build.network", s.Build.Network, "default", "host", "none")
	for _, platform := range s.Build.Platforms {
		c.check(prefix+"build.platforms", platform, "linux/amd64")
	}
	if strings.Contains(s.Build.Context, "://") || strings.HasPrefix(s.Build.Context, "git@") {
		*c = append(*c, prefix+"build.context: "+s.Build.Context)
	}
}

// isOnHost reports whether a path means something of the machine's own, such as Docker's socket.
func isOnHost(source string) bool {
	return strings.IndexAny(source, `/~\`) == 0 || strings.Contains(source, ":")
}
