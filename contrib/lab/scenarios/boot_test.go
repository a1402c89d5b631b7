//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

// ledger is a service that needs the volume "db". It counts on a file system there, and carries on where it left off.
// It prints each number once that is on the disk.
const ledger = `[Unit]
Requires=lund-volume@db.service
After=lund-volume@db.service

[Service]
ExecStartPre=mount /dev/lund/db /mnt
ExecStart=sh -ec 'touch /mnt/ledger; n=$$(wc -l </mnt/ledger); while n=$$((n + 1)); do echo $$n >>/mnt/ledger; sync /mnt/ledger; echo $$n; done'
ExecStopPost=umount /mnt
StandardOutput=truncate:/run/ledger
CPUQuota=20%

[Install]
WantedBy=multi-user.target
`

func (u user) startLedger() {
	u.t.Helper()
	u.WriteFile("/etc/systemd/system/ledger.service", ledger, 0o644)
	u.scene.Defer(func() { u.Must("systemctl", "disable", "--now", "ledger", "lund-volume@db") })
	u.Shell(`mkfs.ext4 -q /dev/lund/db; systemctl enable --now ledger; sync`)
}

// ledgerCount waits for the ledger to count, and returns a number that it has been promised is on the disk.
func (u user) ledgerCount() int64 {
	u.t.Helper()
	u.scene.Until("the ledger to count", func() bool { return u.Run("test", "-s", "/run/ledger").Code == 0 })
	return u.number("tail", "--lines=1", "/run/ledger")
}

// checkLedger proves that the ledger goes on after a boot, and has lost nothing up to the given number.
func (u user) checkLedger(promised int64) {
	u.t.Helper()
	u.ledgerCount()
	if resumed := u.number("head", "--lines=1", "/run/ledger"); resumed <= promised {
		u.t.Fatalf("the ledger had reached %d, but went on with %d", promised, resumed)
	}
	equal(u.t, "wrong lines in the ledger", u.Must("awk", "$0 != NR", "/mnt/ledger"), "")
}

func (u user) unitState(unit string) string {
	u.t.Helper()
	return u.Must("systemctl", "show", "--property=ActiveState", "--value", unit)
}

func TestRebootWithALateNetwork(t *testing.T) {
	s, u := begin(t)
	host, u := u.onSecondHost()
	chap := lab.CHAP{User: "host", Secret: "a-declared-secret"}
	first, second, third := s.NewTarget(lab.TargetSpec{}), s.NewTarget(lab.TargetSpec{}), s.NewTarget(lab.TargetSpec{CHAP: chap})
	pod, db, declared := volumeOf("pod", first, 0), volumeOf("db", second, 0), volumeOf("declared", third, 0).via(lab.Portal1, lab.Portal2)
	u.attach(pod)
	u.attach(db, "--persistent")
	u.WriteFile("/etc/lund/volumes.d/declared.toml", fmt.Sprintf(
		"target = %q\nportals = [%q, %q]\nlun = 0\nchap_user = %q\nchap_secret_file = %q\n",
		third.IQN, lab.Portal1, lab.Portal2, chap.User, u.secretFile("declared", chap.Secret)), 0o644)
	u.startLedger()
	count := u.ledgerCount()

	atMost(t, "the shutdown", host.PowerOff(), time.Minute)

	superblock := s.Host.Must("dumpe2fs", "-h", second.Disk(0).File)
	equal(t, "the file system needs recovery", strings.Contains(superblock, "needs_recovery"), false)
	s.Until("the host to have logged out", func() bool { return first.SessionCount()+second.SessionCount() == 0 })

	u.everyLink(lab.Link.Cut)
	host.Boot()
	for _, name := range []string{"db", "declared"} {
		s.Until(name+" to be listed", func() bool { return u.Run("lunctl", "status", name, "--json").Code == 0 })
		u.waitStatus(name, "trying in vain", func(s status) bool {
			return s.State == "attaching" && len(s.Paths) > 0 && s.Paths[0].LastError != ""
		})
	}
	equal(t, "the volume's unit", u.unitState("lund-volume@db"), "activating")
	equal(t, "the unit that needs it", u.unitState("ledger"), "inactive")

	u.everyLink(lab.Link.Heal)

	u.waitWhole(db, second.Disk(0))
	u.waitWhole(declared, third.Disk(0))
	u.checkLedger(count)
	got := u.status("pod")
	equal(t, "the other volume", got.State+" "+got.WWID, "dormant "+first.Disk(0).WWID)
	equal(t, "its sessions", first.SessionCount(), 0)
	equal(t, "exit code of starting its unit", u.Run("systemctl", "start", "lund-volume@pod").Code, 1)

	ledgerPID := u.Must("systemctl", "show", "--property=MainPID", "ledger")
	u.restart("lund")
	equal(t, "the volume's unit after a restart of lund", u.unitState("lund-volume@db"), "active")
	equal(t, "the ledger's process", u.Must("systemctl", "show", "--property=MainPID", "ledger"), ledgerPID)

	// It came first before the reboot, so its old sdX and dm-N now belong to the others.
	u.attach(pod)
	u.CheckIO(declared.device(), third.Disk(0))
	u.proveAndDetach(pod, first)
}

func TestPowerLossWithALateArray(t *testing.T) {
	s, u := begin(t)
	host, u := u.onSecondHost()
	target, other := s.NewTarget(lab.TargetSpec{}), s.NewTarget(lab.TargetSpec{})
	db, pod := volumeOf("db", target, 0), volumeOf("pod", other, 0)
	// With this, any node record that was left would log in at boot.
	const iscsidConf = "/etc/iscsi/iscsid.conf"
	u.WriteFile(iscsidConf, strings.ReplaceAll(u.ReadFile(iscsidConf), "node.startup = manual", "node.startup = automatic"), 0o600)
	u.attach(db, "--persistent")
	u.startLedger()
	u.StartWriter(u.attach(pod)) // after the last sync: lund must have made its record durable itself
	count := u.ledgerCount()

	host.PowerLoss()
	stopPortals(target)
	host.Boot()
	u.waitStatus("db", "trying in vain", func(s status) bool { return len(s.Paths) > 0 && s.Paths[0].LastError != "" })
	startPortals(target)

	u.waitWhole(db, target.Disk(0))
	u.checkLedger(count)
	equal(t, "the other volume", u.status("pod").State, "dormant")
	equal(t, "its sessions", u.Sessions(other.IQN), nil)

	// A dormant volume remembers its disk.
	stranger := s.NewDisk(lab.DiskSpec{})
	other.Map(0, stranger)
	refused(t, u.tryAttach(pod), "WrongDisk", stranger.WWID)
	u.detach("pod")
	u.CheckClean(other)
}

func TestShutdownIsBoundedWithEveryPathDead(t *testing.T) {
	s, u := begin(t)
	host, u := u.onSecondHost()
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	u.attachWhole(db, "--persistent", "--ride-out", "forever")
	u.startLedger()
	u.waitRideOut("db", "forever")
	count := u.ledgerCount()
	u.everyLink(lab.Link.Down)
	u.waitOutage("db", "I/O is held")

	// Less than the 90 s that systemd gives a unit that hangs.
	atMost(t, "the shutdown", host.PowerOff(), 80*time.Second)

	host.Boot()
	contains(t, "the journal of the last boot", u.Must("journalctl", "--boot=-1", "--unit=lund"), "giving up writes")
	u.checkLedger(count)
	u.waitRideOut("db", "forever")
}

// makeTheMapAgain holds multipathd up until lund has logged out. It then makes the map that multipathd makes only
// if it wins a race, and reads it, as udev would.
const makeTheMapAgain = lockWWIDs + `import glob, os, subprocess, sys, time
while len(glob.glob("/sys/class/iscsi_session/*")) > 1:
    time.sleep(0.1)
table = "0 65536 multipath 1 queue_if_no_path 0 0 0"
subprocess.run(["dmsetup", "create", sys.argv[1], "--uuid", "mpath-" + sys.argv[1], "--noudevsync", "--table", table], check=True)
device = os.open("/dev/dm-0", os.O_RDONLY)
print("opened", flush=True)
file.close()
try:
    os.read(device, 512)
except OSError:
    os.close(device)
while True:
    time.sleep(60)
`

func TestShutdownRemovesAMapThatIsMadeAgain(t *testing.T) {
	s, u := begin(t)
	s.SpendGuests()
	host, u := u.onSecondHost()
	wwid := u.attachAfterADiskWithNoMap().Disk(0).WWID
	u.Must("systemd-run", "--unit=probe", "--property=Before=lund.service", "--property=StandardOutput=append:/root/probe",
		"--property=ExecStop=/bin/sh -c 'dmsetup ls >/root/maps'", "python3", "-c", makeTheMapAgain, wwid)
	s.Until("the lock", func() bool { return u.Run("test", "-s", "/root/probe").Code == 0 })
	u.startReconfigureThatWaitsForTheLock()

	atMost(t, "the shutdown", host.PowerOff(), 80*time.Second)

	host.Boot()
	contains(t, "the probe's output", u.ReadFile("/root/probe"), "opened")
	equal(t, "the maps after lund's stop", u.Must("cat", "/root/maps"), "No devices found")
	contains(t, "multipathd's journal", u.Must("journalctl", "--boot=-1", "--unit=multipathd"), "]: disable queueing") // of all maps, so no name comes first
}
