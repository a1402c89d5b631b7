package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// AnyTarget is a [Target] or a [TgtTarget].
type AnyTarget interface {
	SessionCount() int
	identity() (iqn string, wwids []string)
}

// CheckClean fails the test if the host has anything left of the target, now.
// Unless the scene has a second host, the target must be left with no session either.
func (h *Host) CheckClean(t AnyTarget) {
	h.t.Helper()
	if err := asError(h.Leftovers(t)); err != nil {
		h.t.Fatalf("%s is not clean: %v", h.guest.name, err)
	}
	if h.scene.second == nil {
		// A target frees a session a moment after it has answered the logout.
		h.scene.Until("the target to have no session", func() bool { return t.SessionCount() == 0 })
	}
}

// WaitClean is CheckClean for work that goes on in the background.
func (h *Host) WaitClean(t AnyTarget) {
	h.t.Helper()
	h.scene.Eventually(h.guest.name+" to be clean", func() error { return asError(h.Leftovers(t)) })
	h.CheckClean(t)
}

func asError(leftovers []string) error {
	if len(leftovers) == 0 {
		return nil
	}
	return errors.New("left behind:\n\t" + strings.Join(leftovers, "\n\t"))
}

var wwidPattern = regexp.MustCompile(`\b3[0-9a-f]{32}\b`)

// Leftovers lists what the host has of a target, or of any target if t is nil.
// Each line starts with its kind: session, disk, map, barrier, node, iface, record, link, marker or drop-in.
func (h *Host) Leftovers(t AnyTarget) []string {
	h.t.Helper()
	l := &leftovers{others: map[string]bool{}}
	if t != nil {
		var iqn string
		iqn, l.wwids = t.identity()
		l.iqn = regexp.MustCompile(`(?i)` + regexp.QuoteMeta(iqn) + `($|[^\w.:-])`)
	}
	l.findDevices(h)
	l.findFiles(h)
	l.findSettings(h)
	return l.lines
}

// leftovers is a search for what a host has of a target.
type leftovers struct {
	iqn   *regexp.Regexp // nil for any target
	wwids []string
	// others has the ifaces, sessions and devices of other targets. Ifaces, links and some markers
	// do not name their target: they are leftovers unless another target accounts for them.
	others map[string]bool
	lines  []string
}

func (l *leftovers) names(text string) bool { return l.iqn == nil || l.iqn.MatchString(text) }

func (l *leftovers) serves(wwid string) bool { return l.iqn == nil || slices.Contains(l.wwids, wwid) }

func (l *leftovers) add(kind string, what any) {
	l.lines = append(l.lines, fmt.Sprintf("%s %+v", kind, what))
}

// findDevices must come first, since it fills others.
func (l *leftovers) findDevices(h *Host) {
	h.t.Helper()
	for _, s := range h.Sessions("") {
		if l.names(s.Target) {
			l.add("session", s)
		} else {
			l.others[s.Iface], l.others[fmt.Sprint("session", s.ID)] = true, true
		}
	}
	for _, f := range h.Glob("/sys/block/sd*/device/wwid") {
		device := "/dev/" + strings.Split(f.Path, "/")[3]
		if l.serves(strings.Replace(strings.TrimSpace(f.Data), "naa.", "3", 1)) {
			l.add("disk", device)
		} else {
			l.others[device] = true
		}
	}
	addMapped := func(kind string, devices map[string]Map) {
		for wwid, m := range devices {
			if l.serves(wwid) {
				l.add(kind, m)
			} else {
				l.others[m.Device] = true
			}
		}
	}
	addMapped("map", h.Maps())
	addMapped("barrier", h.Barriers())
}

func (l *leftovers) findFiles(h *Host) {
	h.t.Helper()
	database := h.ISCSIDatabase()
	for _, f := range h.Glob(database+"/nodes/*", database+"/send_targets/*") {
		if l.names(f.Path) || strings.Contains(f.Path, "send_targets") {
			l.add("node", f.Path)
		}
	}
	// lund keeps its ifaces in both places, whichever of them open-iscsi reads.
	for _, f := range h.Glob("/etc/iscsi/ifaces/lund*", "/var/lib/iscsi/ifaces/lund*") {
		if !l.others[path.Base(f.Path)] {
			l.add("iface", f.Path)
		}
	}
	for _, f := range h.Glob("/var/lib/lund/volumes/*") {
		if l.names(f.Data) {
			l.add("record", f.Path)
		}
	}
	for _, f := range h.Glob("/dev/lund/*") {
		if !l.others[f.Real] {
			l.add("link", f.Path)
		}
	}
	for _, f := range h.Glob("/run/lund/disks/*") {
		_, device, _ := strings.Cut(strings.TrimSpace(f.Data), "# ")
		if !l.others["/dev/"+device] {
			l.add("name for udev", f.Data)
		}
	}
}

// findSettings finds what lund has told udev and multipathd.
func (l *leftovers) findSettings(h *Host) {
	h.t.Helper()
	for _, f := range h.Glob("/run/lund/gated/*", "/run/lund/hints/*") {
		session, _, _ := strings.Cut(path.Base(f.Path), "-")
		wwid := wwidPattern.FindString(f.Path + " " + f.Data)
		left := !l.others[session]
		if wwid != "" {
			left = l.serves(wwid)
		}
		if left {
			l.add("marker", f.Path)
		}
	}
	for _, f := range h.Glob("/etc/multipath/conf.d/lund.conf") {
		for _, wwid := range wwidPattern.FindAllString(f.Data, -1) {
			if l.serves(wwid) {
				l.add("drop-in", wwid)
			}
		}
	}
}

// sweep readies the host for the next scene. lund must remove its own volumes; what a scene made by hand is removed by hand.
// Only lund makes barriers and markers, so one that is left fails the scene.
func (h *Host) sweep() {
	if h.scene.lab.deb != nil && len(h.Glob("/var/lib/lund/volumes/*")) > 0 {
		h.detachAll()
	}
	// With no record left, an immutable mount point would stay so for good.
	immutable := h.Glob("/var/lib/lund/sealed/*")
	if h.scene.lab.deb != nil && len(immutable) > 0 {
		h.scene.Until("no mount point of "+h.guest.name+" to be immutable", func() bool { return len(h.Glob("/var/lib/lund/sealed/*")) == 0 })
	}
	if len(h.Leftovers(nil)) == 0 {
		return
	}
	h.scene.Eventually(h.guest.name+" to be clean for the next scene", func() error {
		h.Run("sh", "-c", `
			multipathd disablequeueing maps
			multipath -F
			iscsiadm -m session -P 1 | awk '/Iface Name:/ { own = $3 ~ /^lund/ } /SID:/ && !own { print $2 }' |
				xargs -r -n 1 iscsiadm -m session --logout -r
			rm -rf "$1"/nodes/* "$1"/send_targets/*`, "sh", h.ISCSIDatabase())
		return asError(h.Leftovers(nil))
	})
}

func (h *Host) detachAll() {
	var volumes []struct{ Name string }
	if err := json.Unmarshal([]byte(h.Must("lunctl", "list", "--json")), &volumes); err != nil {
		h.t.Fatalf("lunctl list: %v", err)
	}
	var detaches []*Process
	for _, v := range volumes {
		detaches = append(detaches, h.start(Command{Args: []string{"lunctl", "detach", "--force", "--", v.Name}}))
	}
	for _, p := range detaches {
		if r := p.Wait(); r.Code != 0 {
			h.t.Fatalf("cleaning up: %v", r)
		}
	}
}
