package compose

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/hearth-sandbox/hearth/internal/guest/guestnet"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// maxNetworks is how many fit in Docker's usual ranges, from 172.18.0.0/16 on.
const maxNetworks = 14

var hostName = regexp.MustCompile(`^\w[\w.-]*$`)

// Network is how a service finds the others.
type Network struct {
	// Hostname is empty if the file gives none.
	Hostname string
	// Offline is set if the service has no way out of the project.
	Offline bool
	Routes  []model.Route

	ownNames []string
	// others are the lines of /etc/hosts for all but the service itself.
	others []string
}

// Hosts returns the lines of /etc/hosts. The service's own names lead to its own address, which it can bind.
func (n Network) Hosts(hostname string) []string {
	return append([]string{hostsLine(guestnet.GuestIP, append([]string{hostname}, n.ownNames...))}, n.others...)
}

func hostsLine(address fmt.Stringer, names []string) string {
	return address.String() + "\t" + strings.Join(names, " ")
}

// endpoint is one service on one network.
type endpoint struct{ service, network string }

func planNetworks(p *types.Project) (map[string]Network, error) {
	addresses, err := assignAddresses(p)
	if err != nil {
		return nil, err
	}
	plans := map[string]Network{}
	for name, s := range p.Services {
		plan := Network{Hostname: s.Hostname, Offline: isOffline(s, p.Networks)}
		plan.others, err = extraHosts(s)
		if err != nil {
			return nil, err
		}
		if err := checkNames(s); err != nil {
			return nil, err
		}
		for _, network := range slices.Sorted(maps.Keys(s.Networks)) {
			plan.ownNames = append(plan.ownNames, namesOn(network, s)...)
			for _, peer := range p.ServiceNames() {
				remote, shares := addresses[endpoint{peer, network}]
				if !shares || peer == name {
					continue
				}
				local := addresses[endpoint{name, network}]
				plan.Routes = append(plan.Routes, model.Route{Service: peer, Local: local, Remote: remote})
				names := slices.Concat(namesOn(network, p.Services[peer]), linkAliases(s, peer))
				plan.others = append(plan.others, hostsLine(remote, names))
			}
		}
		plans[name] = plan
	}
	return plans, nil
}

func isOffline(s types.ServiceConfig, networks types.Networks) bool {
	for name := range s.Networks {
		if !networks[name].Internal {
			return false
		}
	}
	return s.NetworkMode != "bridge"
}

func namesOn(network string, s types.ServiceConfig) []string {
	names := []string{s.Name, s.ContainerName, s.Hostname}
	if settings := s.Networks[network]; settings != nil {
		names = append(names, settings.Aliases...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

func linkAliases(s types.ServiceConfig, peer string) []string {
	var aliases []string
	for _, link := range s.Links {
		if alias, ok := strings.CutPrefix(link, peer+":"); ok {
			aliases = append(aliases, alias)
		}
	}
	return aliases
}

// checkNames sees to it that each name is one word of /etc/hosts.
func checkNames(s types.ServiceConfig) error {
	names := slices.Concat(namesOn("", s), slices.Collect(maps.Keys(s.ExtraHosts)))
	for network := range s.Networks {
		names = append(names, namesOn(network, s)...)
	}
	for _, link := range s.Links {
		names = append(names, strings.SplitN(link, ":", 2)...)
	}
	for _, name := range names {
		if len(name) > 253 || !hostName.MatchString(name) {
			return fmt.Errorf("service %s: %.300q is not a host's name", s.Name, name)
		}
	}
	return nil
}

func extraHosts(s types.ServiceConfig) ([]string, error) {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(s.ExtraHosts)) {
		for _, text := range s.ExtraHosts[name] {
			address, err := netip.ParseAddr(text)
			if err != nil || address.Zone() != "" {
				return nil, refuse([]string{fmt.Sprintf("services.%s.extra_hosts: %s", s.Name, text)})
			}
			lines = append(lines, hostsLine(address, []string{name}))
		}
	}
	return lines, nil
}

// assignAddresses gives out the addresses that the file names, and then the lowest free one of each network.
func assignAddresses(p *types.Project) (map[endpoint]netip.Addr, error) {
	if len(p.Networks) > maxNetworks {
		return nil, fmt.Errorf("a project may have %d networks", maxNetworks)
	}
	addresses := map[endpoint]netip.Addr{}
	taken := map[netip.Addr]bool{}
	for name, s := range p.Services {
		for network, settings := range s.Networks {
			if settings == nil || settings.Ipv4Address == "" {
				continue
			}
			address, _ := netip.ParseAddr(settings.Ipv4Address)
			if !address.Is4() || !address.IsPrivate() || taken[address] {
				return nil, fmt.Errorf("service %s: the ipv4_address %q must be private, and no other service's",
					name, settings.Ipv4Address)
			}
			addresses[endpoint{name, network}] = address
			taken[address] = true
		}
	}
	for i, network := range slices.Sorted(maps.Keys(p.Networks)) {
		subnet, err := subnetOf(p.Networks[network], i)
		if err != nil {
			return nil, fmt.Errorf("network %s: %w", network, err)
		}
		next := subnet.Addr().Next().Next() // Docker's gateway has the first
		for _, name := range p.ServiceNames() {
			_, joins := p.Services[name].Networks[network]
			if !joins || addresses[endpoint{name, network}].IsValid() {
				continue
			}
			for taken[next] {
				next = next.Next()
			}
			if !subnet.Contains(next) || !next.IsPrivate() {
				return nil, fmt.Errorf("network %s: %s has no free private address", network, subnet)
			}
			addresses[endpoint{name, network}] = next
			taken[next] = true
		}
	}
	return addresses, nil
}

func subnetOf(network types.NetworkConfig, index int) (netip.Prefix, error) {
	given := ""
	if pools := network.Ipam.Config; len(pools) > 0 {
		given = pools[0].Subnet
	}
	subnet, err := netip.ParsePrefix(cmp.Or(given, fmt.Sprintf("172.%d.0.0/16", 18+index)))
	if err != nil || !subnet.Addr().Is4() {
		return netip.Prefix{}, fmt.Errorf("%q is not an IPv4 subnet", given)
	}
	return subnet.Masked(), nil
}
