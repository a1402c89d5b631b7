package lab

import (
	"fmt"
	"net"
	"strings"

	"github.com/lund-storage/lund/contrib/lab/wire"
)

// tgtPort is where tgt listens, on all of the array's IPv4 addresses.
const tgtPort = "3261"

// TgtTarget is a target served by tgt, which differs from LIO in many small ways.
type TgtTarget struct {
	IQN     string
	Portals []string
	LUN     int // tgt keeps LUN 0 for its controller
	Disk    *Disk

	scene *Scene
	id    string
}

// NewTgtTarget makes a tgt target with one LUN on three portals.
func (s *Scene) NewTgtTarget() *TgtTarget {
	s.t.Helper()
	t := &TgtTarget{IQN: s.newIQN(), LUN: 1, Disk: s.newBackingFile(0), scene: s}
	id := s.lab.next()
	t.id = s.addToTgt(id, t.IQN)
	t.Disk.WWID = fmt.Sprintf("360000000000000000e000000%04x%04x", id, t.LUN)
	s.Host.Must("tgtadm", "--mode=logicalunit", "--op=new", t.id, fmt.Sprint("--lun=", t.LUN), "--backing-store="+t.Disk.File)
	for _, portal := range []string{Portal1, Portal2, Portal3} {
		t.Portals = append(t.Portals, s.withPort(portal, tgtPort))
	}
	return t
}

// addToTgt makes an empty target and returns the flag that names it.
func (s *Scene) addToTgt(id int, iqn string) string {
	s.t.Helper()
	flag := fmt.Sprint("--tid=", id)
	s.Host.Must("systemctl", "start", "lab-tgtd")
	s.Host.Must("tgtadm", "--mode=target", "--op=new", flag, "--targetname="+iqn)
	s.array.add(func() { s.Host.Must("tgtadm", "--mode=target", "--op=delete", "--force", flag) })
	s.Host.Must("tgtadm", "--mode=target", "--op=bind", flag, "--initiator-address=ALL")
	return flag
}

// SessionCount returns the number of sessions that the target has, with all hosts.
func (t *TgtTarget) SessionCount() int {
	t.scene.t.Helper()
	return strings.Count(t.scene.Host.Must("tgtadm", "--mode=connection", "--op=show", t.id), "Session:")
}

func (t *TgtTarget) identity() (iqn string, wwids []string) { return t.IQN, []string{t.Disk.WWID} }

// NewRedirect returns a portal on network 1 that sends every login for this target on to another portal,
// as the group address of some arrays does. A target can have one.
func (t *Target) NewRedirect(to string) string {
	s := t.scene
	s.t.Helper()
	address, port := s.split(to)
	id := s.addToTgt(s.lab.next(), t.IQN)
	for name, value := range map[string]string{"RedirectAddress": address, "RedirectPort": port, "RedirectReason": "Temporary"} {
		s.Host.Must("tgtadm", "--mode=target", "--op=update", id, "--name="+name, "--value="+value)
	}
	return s.withPort(Portal1, tgtPort)
}

// StallingPortal accepts connections, but lets no login proceed until it is released.
type StallingPortal struct {
	Portal string

	scene *Scene
	id    wire.ID
}

// NewStallingPortal puts a stalling portal, on a port of its own, in front of a real one.
func (s *Scene) NewStallingPortal(behind string) *StallingPortal {
	s.t.Helper()
	p := &StallingPortal{Portal: s.withPort(behind, fmt.Sprint(10000+s.lab.next())), scene: s}
	s.Host.call("StartRelay", wire.Relay{Listen: p.Portal, Forward: behind}, &p.id)
	s.faults.add(p.Release)
	s.array.add(func() { s.Host.call("RemoveRelay", p.id, nil) })
	return p
}

// Connections counts the connections that have come so far.
func (p *StallingPortal) Connections() int {
	p.scene.t.Helper()
	var n int
	p.scene.Host.call("RelayAccepted", p.id, &n)
	return n
}

// WaitForLogin waits until a host has connected.
func (p *StallingPortal) WaitForLogin() {
	p.scene.t.Helper()
	p.scene.Until("a connection to "+p.Portal, func() bool { return p.Connections() > 0 })
}

// Release lets waiting and later logins through.
func (p *StallingPortal) Release() {
	p.scene.t.Helper()
	p.scene.Host.call("OpenRelay", p.id, nil)
}

func (s *Scene) split(portal string) (address, port string) {
	s.t.Helper()
	address, port, err := net.SplitHostPort(portal)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	return address, port
}

func (s *Scene) withPort(portal, port string) string {
	s.t.Helper()
	address, _ := s.split(portal)
	return net.JoinHostPort(address, port)
}
