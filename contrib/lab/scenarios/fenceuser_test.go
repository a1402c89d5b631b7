//go:build lab

package scenarios

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

// window is how long a holder has to defend its LUN.
const window = 15 * time.Second

// The flags of an exclusive attach.
var (
	exclusive = []string{"--exclusive"}
	ifDead    = []string{"--exclusive", "--takeover", "if-dead"}
	byForce   = []string{"--exclusive", "--takeover", "force"}
)

// rival is a user whose host competes for LUNs.
type rival struct {
	user
	hostID string
}

func (u user) asRival() rival {
	u.t.Helper()
	var id struct{ Data string }
	decode(u.t, u.Must("busctl", "--json=short", "get-property", busName, managerPath, busName+".Manager", "HostId"), &id)
	equal(u.t, "the length of HostId", len(id.Data), 32)
	return rival{u, id.Data}
}

// rivals returns the host that can be switched off, a user there, and a user on the main host.
func (u user) rivals() (host *lab.SecondHost, second, main rival) {
	u.t.Helper()
	host, there := u.onSecondHost()
	second, main = there.asRival(), u.asRival()
	if second.hostID[:4] == main.hostID[:4] {
		u.t.Fatalf("no key can tell the hosts %s and %s apart", second.hostID, main.hostID)
	}
	return host, second, main
}

// made says whether a key is lund's, bears this host's id, and is parked or not.
func (r rival) made(key lab.Key, parked bool) bool {
	return key>>52 == 0x6c4 && (key>>51&1 == 1) == parked && fmt.Sprintf("%04x", uint16(key>>35)) == r.hostID[:4]
}

// named is what other hosts call this one while it holds a LUN.
func (r rival) named(key lab.Key) string {
	return fmt.Sprintf("lund host %s (key %s)", r.hostID[:4], key)
}

// waitHolds waits until the target lists this host's key for so many paths or more, and no other, and lund says the same.
func (r rival) waitHolds(v volume, disk *lab.Disk, paths int) (got lab.Reservation) {
	r.t.Helper()
	r.scene.Eventually(v.name+" to be held by "+r.hostID, func() error {
		got = disk.Reservation()
		strangers := slices.ContainsFunc(got.Keys, func(key lab.Key) bool { return key != got.Holder })
		if !r.made(got.Holder, false) || strangers || len(got.Keys) < paths {
			return fmt.Errorf("the target has %+v", got)
		}
		s := r.status(v.name)
		if !s.Exclusive || s.Holder != fmt.Sprintf("this host (key %s)", got.Holder) || fmt.Sprint(s.Keys) != fmt.Sprint(got.Keys) {
			return fmt.Errorf("the target has %+v, but lund says %+v", got, s)
		}
		return nil
	})
	return got
}

// checkParked proves that the disk is reserved, by this host's parked key and no other.
func (r rival) checkParked(disk *lab.Disk) lab.Reservation {
	r.t.Helper()
	got := disk.Reservation()
	if !r.made(got.Holder, true) || len(got.Keys) != 1 {
		r.t.Fatalf("want one parked key of %s, but the target has %+v", r.hostID, got)
	}
	return got
}

// checkFree proves that other software would find no trace of lund on the disk.
func (u user) checkFree(disk *lab.Disk) {
	u.t.Helper()
	equal(u.t, "the keys of a free LUN", disk.Reservation().Keys, nil)
}

// checkBarrier proves that the volume's device is a barrier on its map, and returns the barrier.
func (u user) checkBarrier(v volume, disk *lab.Disk) string {
	u.t.Helper()
	barrier := u.Barriers()[disk.WWID]
	equal(u.t, "what the barrier lies on", barrier.Disks, []string{path.Base(u.Maps()[disk.WWID].Device)})
	equal(u.t, "the barrier's name", u.ReadFile("/sys/block/"+path.Base(barrier.Device)+"/dm/name"), "lund-"+disk.WWID+"\n")
	equal(u.t, "where the device leads", u.Must("realpath", v.device()), barrier.Device)
	return barrier.Device
}

// turnedAway proves that a command is refused as Reserved, and leaves this host with nothing of the target.
func (u user) turnedAway(target *lab.Target, command []string, holder string) {
	u.t.Helper()
	refused(u.t, u.Run(command...), "Reserved", holder)
	u.WaitClean(target)
}

// promptly runs a command that must succeed with no challenge.
func (u user) promptly(command []string) {
	u.t.Helper()
	before := len(u.logged("challenging the holder"))
	succeeded(u.t, u.Run(command...))
	equal(u.t, "the challenges of "+strings.Join(command, " "), len(u.logged("challenging the holder"))-before, 0)
}

// checkChallenged proves that a command succeeded after one whole window, and no second one.
func (u user) checkChallenged(r lab.Result) {
	u.t.Helper()
	if r.Code != 0 || r.Took < window {
		u.t.Fatalf("want success after %s, but %v", window, r)
	}
	u.t.Logf("%s took %s", r.Args[1], r.Took.Round(time.Second))
	began, ended := u.logged("challenging the holder"), u.logged("took the LUN over|fenced a LUN")
	if len(began) == 0 || len(ended) == 0 {
		u.t.Fatalf("the journal has %d challenges and %d evictions", len(began), len(ended))
	}
	atMost(u.t, "the challenge", slices.Max(ended)-slices.Max(began), 2*window)
}

// logged returns when, in this boot, lund logged the lines that match.
func (u user) logged(pattern string) (times []time.Duration) {
	u.t.Helper()
	for line := range strings.Lines(u.Run("journalctl", "--quiet", "--boot", "--unit", "lund", "--output", "short-unix", "--grep", pattern).Stdout) {
		seconds, _, _ := strings.Cut(line, " ")
		if at, err := time.ParseDuration(seconds + "s"); err == nil {
			times = append(times, at)
		}
	}
	return times
}

func (u user) waitFenced(name string) {
	u.t.Helper()
	u.waitStatus(name, "fenced", func(s status) bool { return s.Health == "fenced" })
}

// waitRefusals waits until so many more of a writer's writes have failed. None may be held, or get through.
func (u user) waitRefusals(writer *lab.Writer, more int) {
	u.t.Helper()
	u.scene.Until("a write to fail", func() bool { return writer.Stats().Errors > 0 })
	before := writer.Stats()
	u.scene.Within(20*time.Second, "writes to fail at once", func() error {
		if now := writer.Stats(); now.Errors < before.Errors+more {
			return fmt.Errorf("the writer went from %+v to %+v", before, now)
		}
		return nil
	})
	equal(u.t, "writes that succeeded", writer.Stats().Writes, before.Writes)
}

// diskState is all that a host could change on a disk.
type diskState struct {
	Reservation lab.Reservation
	Checksum    string
}

// snapshot notes how disks are now. The function that it returns proves that nobody has since written to them, or registered.
func (u user) snapshot(disks ...*lab.Disk) (checkUntouched func()) {
	u.t.Helper()
	look := func() (states []diskState) {
		for _, disk := range disks {
			states = append(states, diskState{disk.Reservation(), disk.Checksum()})
		}
		return states
	}
	before := look()
	return func() {
		u.t.Helper()
		equal(u.t, "the disks", look(), before)
	}
}

// lunCommand returns a command that names the volume's LUN, but no volume: fence, release or qualify.
func (v volume) lunCommand(verb string, flags ...string) []string {
	return slices.Replace(v.attachCommand(flags...), 1, 3, verb)
}

// diskByHand logs in on the volume's first portal as an administrator would, and returns the LUN's disk.
func (u user) diskByHand(v volume) (device string) {
	u.t.Helper()
	u.loginByHand(v.target, v.portals[0])
	u.scene.Until("the administrator's disk", func() bool {
		disk := u.Sessions(v.target)[0].Disks[v.lun]
		device = "/dev/" + disk
		return disk != "" && u.Run("sg_turs", device).Code == 0
	})
	return device
}

// reserveAndLeave reserves a disk from diskByHand as other software would, and logs out.
func (u user) reserveAndLeave(target *lab.Target, device string, key lab.Key) {
	u.t.Helper()
	u.Shell(`sg_persist --out --register --param-sark="$3" --param-aptpl "$2"
		sg_persist --out --reserve --param-rk="$3" --prout-type=5 "$2"
		iscsiadm -m node -T "$1" --logout
		iscsiadm -m node -T "$1" -o delete
		rm -rf "$4/nodes/$1"`, target.IQN, device, key.String(), u.ISCSIDatabase())
	u.WaitClean(target)
}
