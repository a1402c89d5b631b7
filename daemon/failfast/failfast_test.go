package failfast

import (
	"log/slog"
	"testing"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/sysfs/sysfstest"
)

const sessionID = 2

var (
	inLundsMap   = host.Disk{LUN: 0, WWID: "lund's", MapWWID: "lund's"}
	beingAdded   = host.Disk{LUN: 1, WWID: "new"}
	inAnotherMap = host.Disk{LUN: 2, WWID: "theirs", MapWWID: "theirs"}
	plainDisk    = host.Disk{LUN: 3, WWID: "lund's"}
)

// machine has one session.
type machine struct {
	sysfstest.Tree
	t     *testing.T
	dir   string
	disks []host.Disk
	tape  bool
	reads int
}

func newMachine(t *testing.T, iface string, disks ...host.Disk) *machine {
	m := &machine{Tree: sysfstest.New(t), t: t, disks: disks}
	m.dir, _ = m.Session(sessionID, "iqn.db")
	m.Put(m.dir, sysfstest.Files{"ifacename": iface, timerFile: "5"})
	return m
}

const tapeLUN = 9

func (m *machine) LUNsOf(int) ([]uint64, error) {
	luns := []uint64{tapeLUN}
	for _, disk := range m.disks {
		luns = append(luns, disk.LUN)
	}
	return luns, nil
}

func (m *machine) DeviceAtLUN(_ int, lun uint64) (*host.Disk, bool, error) {
	m.reads++
	for _, disk := range m.disks {
		if disk.LUN == lun {
			return &disk, false, nil
		}
	}
	return nil, m.tape && lun == tapeLUN, nil
}

func (*machine) HasRideOut(wwid string) bool { return wwid == "lund's" }
func (*machine) IsPath(disk host.Disk) bool  { return disk == beingAdded }

func (m *machine) start() *Keeper {
	return newKeeper(m, slog.New(slog.DiscardHandler), m.Root, m.Path("saved"))
}

func (m *machine) checkTimer(k *Keeper, want string) {
	m.t.Helper()
	err := k.check()
	got := sysfs.Text(m.Root, m.dir, timerFile)
	if err != nil || got != want {
		m.t.Errorf("the timer is %q, want %q; error: %v", got, want, err)
	}
	if isLocked(m.Path(m.dir)) != (want == "0") {
		m.t.Errorf("a timer of %s is locked: %v", got, isLocked(m.Path(m.dir)))
	}
}

func TestOnlyASessionOfLundsMapsFailsFast(t *testing.T) {
	for name, c := range map[string]struct {
		disks []host.Disk
		tape  bool
		want  string
	}{
		"a path":                 {disks: []host.Disk{inLundsMap}, want: "0"},
		"and one on its way":     {disks: []host.Disk{inLundsMap, beingAdded}, want: "0"},
		"only one on its way":    {disks: []host.Disk{beingAdded}, want: "5"},
		"and someone else's map": {disks: []host.Disk{inLundsMap, inAnotherMap}, want: "5"},
		"and a plain disk":       {disks: []host.Disk{inLundsMap, plainDisk}, want: "5"},
		"and a tape":             {disks: []host.Disk{inLundsMap}, tape: true, want: "5"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, host.PlainIface, c.disks...)
			m.tape = c.tape
			m.checkTimer(m.start(), c.want)
		})
	}
}

func TestTheLastKeeperGivesEveryTimerBack(t *testing.T) {
	m := newMachine(t, host.PlainIface, inLundsMap)
	k := m.start()
	m.checkTimer(k, "0")

	err := k.RestoreAll()

	timer := sysfs.Text(m.Root, m.dir, timerFile)
	if err != nil || timer != "5" || isLocked(m.Path(m.dir)) {
		t.Errorf("the timer is %s, locked: %v; error: %v", timer, isLocked(m.Path(m.dir)), err)
	}
	m.checkTimer(m.start(), "0")
}

func TestTheTimerComesBackWhenTheSessionServesAnythingElse(t *testing.T) {
	for _, iface := range []string{"default", host.PlainIface} {
		for _, later := range [][]host.Disk{nil, {inLundsMap, plainDisk}} {
			m := newMachine(t, iface, inLundsMap)
			m.checkTimer(m.start(), "0")
			k := m.start() // as after a restart of lund
			m.checkTimer(k, "0")

			m.disks = later
			k.Notify(host.Event{Kind: host.DiskChanged, Session: sessionID, LUN: inLundsMap.LUN})
			k.Notify(host.Event{Kind: host.DiskChanged, Session: sessionID, LUN: plainDisk.LUN})

			m.checkTimer(k, "5")
			left, _ := sysfs.List(m.Path("saved"))
			if len(left) > 0 {
				t.Errorf("left: %v", left)
			}
		}
	}
}

func TestAnEventHasOnlyItsOwnDiskReadAgain(t *testing.T) {
	for _, event := range []host.Event{
		{Kind: host.DiskChanged, Session: sessionID, LUN: beingAdded.LUN},
		{Kind: host.MapChanged, WWID: beingAdded.WWID},
	} {
		m := newMachine(t, host.PlainIface, inLundsMap, beingAdded)
		k := m.start()
		m.checkTimer(k, "0")
		m.disks[1].MapWWID, m.reads = "theirs", 0

		k.Notify(event)

		sessions, all := k.contents.takeOutdated()
		err := k.checkSessions(sessions)
		if err != nil || all || m.reads != 1 || k.FailsFast(sessionID) {
			t.Errorf("after %+v: %d reads, all outdated: %v, fails fast: %v, error: %v", event, m.reads, all, k.FailsFast(sessionID), err)
		}
	}
}
