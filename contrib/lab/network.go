package lab

import (
	"fmt"
	"time"

	"github.com/lund-storage/lund/contrib/lab/wire"
)

// Networks is the number of storage networks. They are counted from 1.
const Networks = 3

// The array's portal on each network.
const (
	Portal1 = "192.0.2.17:3260"
	Portal2 = "192.0.2.33:3260"
	Portal3 = "192.0.2.49:3260"

	Portal1v6 = "[2001:db8:1::1]:3260"
	Portal2v6 = "[2001:db8:2::1]:3260"
	Portal3v6 = "[2001:db8:3::1]:3260"
)

// Link is one host's connection to one storage network. A fault on it spares the other host.
type Link struct {
	// Device is the host's network device.
	Device string

	host    *Host
	network int
}

// Link returns the host's link to a network.
func (h *Host) Link(network int) Link {
	return Link{Device: fmt.Sprint("net", network), host: h, network: network}
}

// port is the array's end of the link.
func (l Link) port() string { return fmt.Sprint(l.host.guest.name, l.network) }

// Down sets the host's device down, which the host notices at once. A reboot brings it up.
func (l Link) Down() {
	l.host.t.Helper()
	l.host.scene.faults.add(l.Up)
	l.host.Must("ip", "link", "set", l.Device, "down")
}

// Up undoes Down.
func (l Link) Up() {
	l.host.t.Helper()
	l.host.Must("ip", "link", "set", l.Device, "up")
}

// Cut loses all TCP in both directions, and sends the host no event. It outlasts a reboot.
// Neighbour discovery still works, or connections would fail in 3 s instead of hanging.
func (l Link) Cut() {
	l.host.t.Helper()
	l.host.scene.faults.add(l.Heal)
	number := l.host.guest.number
	l.nft(fmt.Sprintf(`table inet %s {
		chain in  { type filter hook input priority 0;  meta l4proto != tcp accept; ip saddr %[2]s drop; ip6 saddr %[3]s drop; }
		chain out { type filter hook output priority 0; meta l4proto != tcp accept; ip daddr %[2]s drop; ip6 daddr %[3]s drop; }
	}`, l.port(), fmt.Sprint("192.0.2.", 16*l.network+number), fmt.Sprintf("2001:db8:%d::%d", l.network, number)))
}

// Heal undoes Cut.
func (l Link) Heal() {
	l.host.t.Helper()
	// Adding it first makes the deletion succeed on a link that is not cut.
	l.nft(fmt.Sprintf("add table inet %s; delete table inet %[1]s", l.port()))
}

// Delay adds d to every round trip. Zero ends the delay.
func (l Link) Delay(d time.Duration) {
	l.host.t.Helper()
	if d > 0 {
		l.host.scene.faults.add(func() { l.Delay(0) })
	}
	l.host.scene.inArray("tc", "qdisc", "replace", "dev", l.port(), "root", "netem", "delay", fmt.Sprint(d.Microseconds(), "us"))
}

func (l Link) nft(rules string) {
	l.host.t.Helper()
	l.host.scene.inArray("nft", rules)
}

func (s *Scene) inArray(args ...string) {
	s.t.Helper()
	s.Host.Must(append([]string{"nsenter", "--net=" + wire.ArrayNamespace}, args...)...)
}
