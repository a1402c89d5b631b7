//go:build soak

package soak

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

// churn attaches, writes to, changes and detaches one volume, again and again.
func churn(h *lab.Host, v volume) func(*actor) {
	return func(a *actor) {
		for cycle := 0; !a.enough(); cycle++ {
			iscsid := iscsidOf(h)
			a.must(h, v.attach(a.twoOf(v.target.Portals))...)
			switch a.rand.IntN(6) {
			case 0:
				a.must(h, append([]string{"lunctl", "update", v.name}, portalFlags(a.twoOf(v.target.Portals))...)...)
				a.counts["updates"]++
			case 1:
				v.disk().Resize(v.disk().Size + 1<<20)
				if size := a.must(h, "lunctl", "resize", v.name); size != fmt.Sprint(v.disk().Size) {
					a.t.Fatalf("%s: %s has %s bytes after a resize to %d", h.Name(), v.name, size, v.disk().Size)
				}
				a.counts["resizes"]++
			}
			data := fmt.Sprintf("%-4096s", fmt.Sprint("seed ", a.seed, " cycle ", cycle))
			write := lab.Command{Args: []string{"dd", "of=" + v.device(), "bs=4096", "iflag=fullblock", "oflag=direct", "conv=nocreat"}, Stdin: data}
			if result := a.try(h, write); result.Code != 0 {
				a.t.Fatalf("%s: %v", h.Name(), result)
			}
			a.must(h, "lunctl", "detach", v.name)
			if got := v.disk().Read(0, 4096); got != data {
				a.t.Fatalf("%s on %s holds %.40q, not %.40q", v.name, h.Name(), got, data)
			}
			a.checkGone(h, v, iscsid)
			a.counts[countCycles]++
		}
	}
}

func (a *actor) twoOf(portals []string) []string {
	i := a.rand.IntN(len(portals))
	return slices.Delete(slices.Clone(portals), i, i+1)
}

// checkGone looks only at what is surely this volume's, since others come and go meanwhile.
// iscsidAtAttach is what iscsidOf returned before the volume was attached.
func (a *actor) checkGone(h *lab.Host, v volume, iscsidAtAttach string) {
	for _, f := range h.Glob("/sys/block/sd*/device/wwid", "/sys/block/dm-*/dm/uuid") {
		if strings.Contains(f.Data, v.disk().Serial) {
			a.t.Fatalf("%s: the detach of %s left %s", h.Name(), v.name, f.Path)
		}
	}
	if v.target == a.targets[0] {
		return
	}
	left := h.Sessions(v.target.IQN)
	if len(left) == 0 {
		return
	}
	if iscsidOf(h) == iscsidAtAttach {
		a.t.Fatalf("%s: the detach of %s left %+v", h.Name(), v.name, left)
	}
	// A new iscsid acts on the requests that have waited in its socket, including logins that lund has given up.
	a.counts["sessions that were ended after the detach"] += len(left)
	a.until(fmt.Sprintf("%s to log out of %+v", h.Name(), left), func() bool { return len(h.Sessions(v.target.IQN)) == 0 })
}

// iscsidOf returns a text that changes whenever iscsid is started.
func iscsidOf(h *lab.Host) string {
	return h.Must("systemctl", "show", "--value", "--property=InvocationID", "iscsid")
}

// contest moves an exclusive volume from host to host, by agreement or by force, while its holder writes.
func contest(v volume) func(*actor) {
	return func(a *actor) {
		attach := func(flags ...string) []string { return v.attach(v.target.Portals, append(flags, "--exclusive")...) }
		holder, rival := a.hosts[0], a.hosts[1]
		a.must(holder, attach("--takeover", "if-dead")...) // faults may have kept the last act from parking it
		for ; !a.enough(); holder, rival = rival, holder {
			var writer *lab.Writer
			a.inCalm(func() { writer = holder.StartWriter(v.device()) })
			a.wait(a.between(10*time.Second, 40*time.Second))
			if name, result := a.call(rival, attach()...); name != "Reserved" {
				a.t.Fatalf("%s was not refused a LUN that %s holds: %v", rival.Name(), holder.Name(), result)
			}
			if a.rand.IntN(2) == 0 && a.counts[countTakeovers] > 0 {
				a.inCalm(func() { v.disk().CheckWrites(writer.Finish()) })
				a.must(holder, "lunctl", "detach", v.name)
				// Faults may have kept the holder from parking the reservation.
				a.must(rival, attach("--takeover", "if-dead")...)
				a.counts["handovers"]++
				continue
			}
			acknowledged := writer.Stats()
			a.must(rival, attach("--takeover", "force")...)
			content := v.disk().Checksum()
			a.until(holder.Name()+" to fail its writer", func() bool { return writer.Stats().Errors > 0 })
			a.inCalm(func() {
				a.scene.Until(holder.Name()+" to be fenced", func() bool { return a.status(holder, v.name).Health == "fenced" })
				writer.Stop()
			})
			a.must(holder, "lunctl", "detach", v.name)
			if v.disk().Checksum() != content {
				a.t.Fatalf("%s wrote after %s had taken the LUN", holder.Name(), rival.Name())
			}
			v.disk().CheckWrites(acknowledged)
			a.counts[countTakeovers]++
		}
		a.must(holder, "lunctl", "detach", v.name)
	}
}

// drainer takes a portal out of use on some host, again and again.
func drainer(a *actor) {
	for !a.enough() {
		h := a.hosts[a.rand.IntN(len(a.hosts))]
		portal := a.targets[0].Portals[a.rand.IntN(lab.Networks)]
		switch name, result := a.call(h, "lunctl", "drain", portal); name {
		case "":
			a.counts["drains"]++
		case "TooFewPaths":
			a.counts["drains refused"]++
		default:
			a.t.Fatalf("%s: %v", h.Name(), result)
		}
		a.wait(a.between(5*time.Second, 20*time.Second))
		a.must(h, "lunctl", "undrain", portal)
		a.wait(a.between(5*time.Second, 20*time.Second))
	}
}
