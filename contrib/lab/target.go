package lab

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/lund-storage/lund/contrib/lab/wire"
)

const configfs = "/sys/kernel/config/target"

// CHAP is a set of credentials, named from the host's side. The zero value asks for none.
type CHAP struct {
	User, Secret     string
	UserIn, SecretIn string // the target's own, for mutual CHAP
}

// TargetSpec describes a LIO target. The zero value has LUN 0 on three IPv4 portals, open to both hosts.
type TargetSpec struct {
	IQN        string
	Portals    []string // each an address of the array, with any port but tgt's 3261
	LUNs       []int    // each gets a new disk
	CHAP       CHAP
	Initiators []string // who may log in
}

// Target is a LIO target. Each portal is a portal group of its own, so that it can stop or change state alone.
type Target struct {
	IQN     string
	Portals []string

	scene      *Scene
	initiators []string
	luns       map[int]*Disk
	wwids      []string       // of every disk that it has served
	aluaIDs    map[string]int // by directory; hosts remember them across a restart
	removed    bool
}

// NewTarget makes a LIO target.
func (s *Scene) NewTarget(spec TargetSpec) *Target {
	s.t.Helper()
	t := &Target{IQN: spec.IQN, Portals: spec.Portals, scene: s, initiators: spec.Initiators, luns: map[int]*Disk{}, aluaIDs: map[string]int{}}
	if t.IQN == "" {
		t.IQN = s.newIQN()
	}
	if t.Portals == nil {
		t.Portals = []string{Portal1, Portal2, Portal3}
	}
	if t.initiators == nil {
		t.initiators = []string{mainHost.initiator(), secondHost.initiator()}
	}
	if spec.LUNs == nil {
		spec.LUNs = []int{0}
	}

	s.array.add(t.Remove)
	var edits []wire.Edit
	for _, acl := range t.acls() {
		edits = append(edits, mkdir(acl))
	}
	s.Host.edit(edits...)
	t.SetCHAP(spec.CHAP)
	for _, lun := range spec.LUNs {
		t.Map(lun, s.NewDisk(DiskSpec{}))
	}
	for _, portal := range t.Portals {
		t.StartPortal(portal)
	}
	return t
}

func (s *Scene) newIQN() string { return fmt.Sprintf("iqn.2026-01.org.example:t%04d", s.lab.next()) }

func (t *Target) dir() string { return configfs + "/iscsi/" + t.IQN }

// tag returns a portal's group tag.
func (t *Target) tag(portal string) int {
	t.scene.t.Helper()
	i := slices.Index(t.Portals, portal)
	if i < 0 {
		t.scene.t.Fatalf("%s has no portal %s", t.IQN, portal)
	}
	return i + 1
}

func (t *Target) group(portal string) string { return fmt.Sprint(t.dir(), "/tpgt_", t.tag(portal)) }

// acls returns the directories of the initiators' access to the given portals, or to all.
func (t *Target) acls(portals ...string) []string {
	if portals == nil {
		portals = t.Portals
	}
	var dirs []string
	for _, portal := range portals {
		for _, initiator := range t.initiators {
			dirs = append(dirs, t.group(portal)+"/acls/"+initiator)
		}
	}
	return dirs
}

func lunDir(lun int) string { return fmt.Sprint("/lun_", lun) }

// aluaDir is unique to the target and portal, since two targets may serve one disk.
func (t *Target) aluaDir(d *Disk, portal string) string {
	return fmt.Sprintf("%s/alua/%s-%d", d.dir, t.IQN, t.tag(portal))
}

// Disk returns the disk at a LUN.
func (t *Target) Disk(lun int) *Disk {
	t.scene.t.Helper()
	d := t.luns[lun]
	if d == nil {
		t.scene.t.Fatalf("%s has no LUN %d", t.IQN, lun)
	}
	return d
}

// Map serves a disk as a LUN, in place of any that was there. Sessions stay up.
func (t *Target) Map(lun int, d *Disk) {
	t.scene.t.Helper()
	t.Unmap(lun)
	t.luns[lun] = d
	t.scene.array.add(func() { t.Unmap(lun) }) // before the disk goes
	t.mapOn(t.Portals, lun, d)
}

// MapByPortal serves another disk on each portal under one number, until the scenario ends.
func (t *Target) MapByPortal(lun int, disks map[string]*Disk) {
	t.scene.t.Helper()
	for portal, d := range disks {
		t.scene.array.add(func() { t.unmapOn([]string{portal}, lun, d) })
		t.mapOn([]string{portal}, lun, d)
	}
}

func (t *Target) mapOn(portals []string, lun int, d *Disk) {
	t.scene.t.Helper()
	t.wwids = append(t.wwids, d.WWID)
	var edits []wire.Edit
	for _, portal := range portals {
		const implicitOnly = 1 // or the host would activate a standby portal itself
		dir, alua := t.group(portal)+"/lun"+lunDir(lun), t.aluaDir(d, portal)
		if t.aluaIDs[alua] == 0 {
			t.aluaIDs[alua] = t.scene.lab.next()
		}
		edits = append(edits,
			mkdir(alua), write(alua+"/tg_pt_gp_id", t.aluaIDs[alua]), write(alua+"/alua_access_type", implicitOnly),
			mkdir(dir), symlink(dir+"/disk", d.dir), write(dir+"/alua_tg_pt_gp", path.Base(alua)))
		for _, acl := range t.acls(portal) {
			edits = append(edits, mkdir(acl+lunDir(lun)), symlink(acl+lunDir(lun)+"/lun", dir))
		}
	}
	t.scene.Host.edit(edits...)
}

// Unmap stops serving a LUN. Sessions stay up, and the disk keeps its content.
func (t *Target) Unmap(lun int) {
	t.scene.t.Helper()
	d := t.luns[lun]
	if d == nil {
		return
	}
	delete(t.luns, lun)
	t.unmapOn(t.Portals, lun, d)
}

func (t *Target) unmapOn(portals []string, lun int, d *Disk) {
	t.scene.t.Helper()
	var edits []wire.Edit
	for _, portal := range portals {
		for _, acl := range t.acls(portal) {
			edits = append(edits, remove(acl+lunDir(lun)+"/lun"), remove(acl+lunDir(lun)))
		}
		dir := t.group(portal) + "/lun" + lunDir(lun)
		edits = append(edits, remove(dir+"/disk"), remove(dir), remove(t.aluaDir(d, portal)))
	}
	t.scene.Host.edit(edits...)
}

// WriteProtect makes the target refuse, or again accept, writes to a LUN.
func (t *Target) WriteProtect(lun int, on bool) {
	t.scene.t.Helper()
	var edits []wire.Edit
	for _, acl := range t.acls() {
		edits = append(edits, write(acl+lunDir(lun)+"/write_protect", bit(on)))
	}
	t.scene.Host.edit(edits...)
}

// ALUA is a portal's asymmetric access state.
type ALUA int

// The states, with their SCSI codes.
const (
	Optimized    ALUA = 0
	NonOptimized ALUA = 1
	Standby      ALUA = 2
	Unavailable  ALUA = 3
)

// SetALUA sets the state of every present LUN on one portal.
func (t *Target) SetALUA(portal string, state ALUA) {
	t.scene.t.Helper()
	for _, d := range t.luns {
		t.scene.Host.edit(write(t.aluaDir(d, portal)+"/alua_access_state", int(state)))
	}
}

// SetCHAP changes the credentials that later logins need. Sessions stay up.
func (t *Target) SetCHAP(c CHAP) {
	t.scene.t.Helper()
	var edits []wire.Edit
	for _, portal := range t.Portals {
		edits = append(edits, write(t.group(portal)+"/attrib/authentication", bit(c.User != "")))
	}
	for _, acl := range t.acls() {
		edits = append(edits, c.edits(acl+"/auth")...)
	}
	t.scene.Host.edit(edits...)
}

// SetDiscoveryCHAP changes the credentials that discovery needs, on all LIO portals.
func (s *Scene) SetDiscoveryCHAP(c CHAP) {
	s.t.Helper()
	if c != (CHAP{}) {
		s.array.add(func() { s.SetDiscoveryCHAP(CHAP{}) })
	}
	const dir = configfs + "/iscsi/discovery_auth"
	s.Host.edit(append(c.edits(dir), write(dir+"/enforce_discovery_auth", bit(c.User != "")))...)
}

func (c CHAP) edits(dir string) []wire.Edit {
	var edits []wire.Edit
	for file, value := range map[string]string{"userid": c.User, "password": c.Secret, "userid_mutual": c.UserIn, "password_mutual": c.SecretIn} {
		if value == "" {
			value = "NULL" // LIO's word for unset
		}
		edits = append(edits, write(dir+"/"+file, value))
	}
	return edits
}

// StartPortal undoes StopPortal.
func (t *Target) StartPortal(portal string) {
	t.scene.t.Helper()
	edits := []wire.Edit{mkdir(t.group(portal) + "/np/" + portal), write(t.group(portal)+"/enable", 1)}
	t.scene.Host.call("Edit", wire.Edits{List: edits, InArray: true}, nil)
}

// AddToGroupOf adds a portal to the portal group of one of the target's, as targetcli does with every portal.
func (t *Target) AddToGroupOf(member, portal string) {
	t.scene.t.Helper()
	dir := t.group(member) + "/np/" + portal
	t.scene.Host.call("Edit", wire.Edits{List: []wire.Edit{mkdir(dir)}, InArray: true}, nil)
	t.scene.array.add(func() { t.scene.Host.edit(remove(dir)) })
}

// StopPortal drops the target's sessions on a portal and takes no more.
// Connections are refused, unless another target still listens there.
func (t *Target) StopPortal(portal string) {
	t.scene.t.Helper()
	t.scene.Host.edit(remove(t.group(portal)+"/np/"+portal), write(t.group(portal)+"/enable", 0))
}

// SwapInAReset drops every connection, and serves another disk as the LUN by the time that the hosts reconnect.
func (t *Target) SwapInAReset(lun int, d *Disk) {
	t.scene.t.Helper()
	enable := func(on bool) {
		var edits []wire.Edit
		for _, portal := range t.Portals {
			edits = append(edits, write(t.group(portal)+"/enable", bit(on)))
		}
		t.scene.Host.edit(edits...)
	}
	enable(false)
	t.Map(lun, d)
	enable(true)
}

// Restart drops every session, and builds the target's LUNs anew from what a real restart would find:
// the backing files, and the reservations that were asked to persist. Afterwards every portal runs, and is optimized.
// The disks must be from [Scene.NewDisk], and be served by no other LUN.
func (t *Target) Restart() {
	t.scene.t.Helper()
	for _, portal := range t.Portals {
		t.StopPortal(portal)
	}
	for lun, d := range maps.Clone(t.luns) {
		restore := d.savedRegistrations()
		t.Unmap(lun)
		t.scene.Host.edit(remove(d.dir))
		d.createBackstore()
		t.scene.Host.edit(restore...) // LIO takes them only while the disk is not served
		t.Map(lun, d)
	}
	for _, portal := range t.Portals {
		t.StartPortal(portal)
	}
}

// Remove deletes the target and drops its sessions.
func (t *Target) Remove() {
	t.scene.t.Helper()
	if t.removed {
		return
	}
	t.removed = true
	var edits []wire.Edit
	for _, portal := range t.Portals {
		t.StopPortal(portal)
		for _, acl := range t.acls(portal) {
			edits = append(edits, remove(acl))
		}
		edits = append(edits, remove(t.group(portal)))
	}
	for _, lun := range slices.Collect(maps.Keys(t.luns)) {
		t.Unmap(lun)
	}
	t.scene.Host.edit(append(edits, remove(t.dir()))...)
}

// SessionCount returns the number of sessions that the target has, with all hosts.
func (t *Target) SessionCount() int {
	t.scene.t.Helper()
	// LIO changes the target's counter under the lock of one portal group, so logins
	// on several portals at once can leave it above zero for good. The ACLs do not drift.
	if t.removed || !t.anyoneLoggedIn() {
		return 0
	}
	n, err := strconv.Atoi(strings.TrimSpace(t.scene.Host.ReadFile(t.dir() + "/fabric_statistics/iscsi_instance/sessions")))
	if err != nil {
		t.scene.t.Fatalf("%s: %v", t.IQN, err)
	}
	return n
}

func (t *Target) anyoneLoggedIn() bool {
	t.scene.t.Helper()
	return slices.ContainsFunc(t.Portals, func(portal string) bool { return len(t.LoggedIn(portal)) > 0 })
}

// LoggedIn returns the initiators that have a session on a portal, as the target sees it.
func (t *Target) LoggedIn(portal string) []string {
	t.scene.t.Helper()
	var names []string
	for _, info := range t.scene.Host.Glob(t.group(portal) + "/acls/*/info") {
		if strings.HasPrefix(info.Data, "InitiatorName:") {
			names = append(names, path.Base(path.Dir(info.Path)))
		}
	}
	return names
}

func (t *Target) identity() (iqn string, wwids []string) { return t.IQN, t.wwids }

func bit(on bool) int {
	if on {
		return 1
	}
	return 0
}
