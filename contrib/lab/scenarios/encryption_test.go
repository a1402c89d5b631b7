//go:build lab

package scenarios

import (
	"strings"
	"syscall"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

const (
	firstPassphrase  = "first-words-of-the-passphrase"
	secondPassphrase = "second-words-of-the-passphrase"
	luksHeaderSize   = 16 << 20
)

// passphraseFlags writes a passphrase file as an editor would.
func (u user) passphraseFlags(passphrase string, more ...string) []string {
	u.t.Helper()
	return append([]string{"--passphrase-file", u.secretFile(passphrase[:5], passphrase+"\n")}, more...)
}

// opens asks cryptsetup on the array's side.
func opens(s *lab.Scene, disk *lab.Disk, passphrase string) bool {
	return s.Host.Run("sh", "-c", `printf %s "$1" | cryptsetup open --test-passphrase --key-file - "$0"`, disk.File, passphrase).Code == 0
}

// checkKeptSecret looks for a passphrase wherever lund keeps or shows anything.
func (u user) checkKeptSecret(passphrase string) {
	u.t.Helper()
	shown := u.Shell(`cat /var/lib/lund/volumes/*; grep -rh '' /run/lund || true; journalctl --all --output export -u lund
		busctl call org.lund.iscsi1 /org/lund/iscsi1 org.lund.iscsi1.Manager ListVolumes`)
	contains(u.t, "what was searched", shown, `"luks"`, "MESSAGE=", "Encrypted")
	equal(u.t, "whether lund shows or keeps the passphrase", strings.Contains(shown, passphrase), false)
}

func TestAnEncryptedVolumeThroughLossGrowthRotationRebootAndTakeover(t *testing.T) {
	s, b := begin(t)
	host, a := b.onSecondHost()
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{}})
	disk := s.NewDisk(lab.DiskSpec{Size: 64 << 20})
	target.Map(0, disk)
	db, place := volumeOf("db", target, 0), a.newPlace()
	a.WriteFile("/run/cryptsetup.arguments", "", 0o600)
	a.watchProgram("cryptsetup", `{ echo "$@"; env; } >>/run/cryptsetup.arguments`)

	a.attachWhole(db, a.passphraseFlags(firstPassphrase, "--format", "--exclusive", "--persistent", "--directory", place)...)
	equal(t, "the size", a.status("db").Size, disk.Size-luksHeaderSize)
	equal(t, "the mount's source", a.Must("findmnt", "--noheadings", "--output=SOURCE", place), "/dev/lund/db")
	contains(t, "the status", a.Must("lunctl", "status", "db"), "(mpath, ", "(barrier, ", "lund-luks-db (crypt, ", ") on "+place)
	a.writeNote(place)
	writer := a.startFileWriter(place)

	target.StopPortal(lab.Portal1)
	a.waitFor("db", "degraded 1/2")
	writer.WaitForProgress()
	target.StartPortal(lab.Portal1)
	a.waitHealthy("db")

	a.restart("lund") // which forgets the passphrase
	free := a.number("stat", "--file-system", "--format=%b", place)
	disk.Resize(128 << 20)
	equal(t, "the new size", a.number("lunctl", "resize", "db"), 128<<20-luksHeaderSize)
	equal(t, "whether the filesystem has grown", a.number("stat", "--file-system", "--format=%b", place) > 2*free, true)

	a.Must(append([]string{"lunctl", "update", "db", "--timeout", "5m"}, a.passphraseFlags(secondPassphrase)...)...)
	equal(t, "whether the old passphrase opens it", opens(s, disk, firstPassphrase), false)
	equal(t, "whether the new one does", opens(s, disk, secondPassphrase), true)
	writer.Finish()
	arguments := a.ReadFile("/run/cryptsetup.arguments")
	contains(t, "cryptsetup's arguments", arguments, "luksFormat", "luksAddKey", "luksKillSlot")
	equal(t, "whether they hold a passphrase", strings.Contains(arguments, "words-of"), false)
	a.checkKeptSecret("words-of")

	a.RemoveFile("/usr/local/sbin/cryptsetup")
	host.Reboot()
	a.waitBooted()
	a.Must("lunctl", "wait", "db")
	a.checkNote(place)
	a.Shell(`echo after the reboot >"$1/later"; sync "$1/later" "$1"`, place)

	host.PowerLoss()
	here := b.newPlace()
	refused(t, b.tryAttach(db, b.passphraseFlags(firstPassphrase, append(ifDead, "--format")...)...), "WrongPassphrase")
	b.attach(db, b.passphraseFlags(secondPassphrase, append(ifDead, "--directory", here)...)...)
	b.checkNote(here)
	equal(t, "the last write", b.ReadFile(here+"/later"), "after the reboot\n")
	b.unmount(here)
	b.detach("db")
	b.CheckClean(target)
	equal(t, "grep's status for plain text on the array", b.Run("grep", "-qaE", note+"|after the reboot|lost.found|words-of", disk.File).Code, 1)

	host.Boot()
	a.waitBooted()
	a.detach("db", "--force")
	a.WaitClean(target)
}

func TestADiskThatHoldsAnythingGetsNoLUKSHeader(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	keeper, _ := array.blank("keeper", "")
	u.attach(keeper) // keeps the session
	for name, fill := range map[string]string{
		"ext4":        `mkfs.ext4 -q "$1"`,
		"partitioned": `echo type=83 | sfdisk --quiet "$1"`,
		"one-byte":    `printf x | dd of="$1" bs=1 seek=20000001 conv=notrunc status=none`,
		"wiped-luks":  `printf old | cryptsetup luksFormat -q --pbkdf pbkdf2 --pbkdf-force-iterations 1000 "$1" -; wipefs -qa "$1"`,
		"other-luks":  `printf old | cryptsetup luksFormat -q --pbkdf pbkdf2 --pbkdf-force-iterations 1000 "$1" -`,
	} {
		v, disk := array.blank(name, "")
		s.Host.Shell(fill, disk.File)
		before := disk.Checksum()

		r := u.tryAttach(v, u.passphraseFlags(firstPassphrase, "--format")...)

		if name == "other-luks" {
			refused(t, r, "WrongPassphrase")
			u.attach(v)
			equal(t, "the raw device's type", u.Must("blkid", "-p", "-o", "value", "-s", "TYPE", v.device()), "crypto_LUKS")
			u.detach(name)
		} else {
			refused(t, r, "NotBlank", "nothing was written")
		}
		equal(t, "the checksum of "+name, disk.Checksum(), before)
	}
	refused(t, u.tryAttach(keeper, u.passphraseFlags(firstPassphrase, "--format")...), "Conflict")
	blank, disk := array.blank("blank", "")
	before := disk.Checksum()
	refused(t, u.tryAttach(blank, u.passphraseFlags(firstPassphrase)...), "Failed", "give --format")
	equal(t, "the blank disk's checksum", disk.Checksum(), before)
	u.detach("keeper")
	u.CheckClean(array.Target)
}

// The first cryptsetup stops where the real one can: with noise on the disk, or with a header that has no keyslot.
func TestAFirstLUKSFormatThatACrashCutShortIsFinished(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	for name, damage := range map[string]string{
		"noise":      `dd if=/dev/urandom of="$device" bs=32k seek=1 count=8 oflag=direct`,
		"no-keyslot": `$real "$@"; $real erase -q "$device"`,
	} {
		v, _ := array.blank(name, "")
		runs := u.watchProgram("cryptsetup", `for device; do :; done
			[ -z "$first" ] || { `+damage+`; kill -KILL $PPID; exit 1; }`)
		flags := u.passphraseFlags(firstPassphrase, "--format", "--timeout", "3m")

		refused(t, u.tryAttach(v, flags...), "Unavailable")

		place := u.newPlace()
		s.Until("lund to be back", func() bool { return u.Run("lunctl", "list").Code == 0 })
		u.attach(v, append(flags, "--directory", place)...)
		equal(t, "whether cryptsetup ran again", runs() >= 3, true)
		u.checkMounted(place, "ext4")
		u.unmount(place)
		u.detach(name)
	}
	u.CheckClean(array.Target)
}

func TestARawEncryptedDeviceRidesOutAnOutageAndIsDetachedByForce(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db := volumeOf("db", target, 0)
	u.Shell(`mkdir -p /etc/credstore.encrypted; printf '%s\n' "$1" | systemd-creds encrypt --with-key=host - /etc/credstore.encrypted/db`, firstPassphrase)
	s.Defer(func() { u.Must("rm", "/etc/credstore.encrypted/db") })
	flags := []string{"--passphrase-file", "/etc/credstore.encrypted/db"}

	writer := u.StartWriter(u.attach(db, append(flags, "--format", "--persistent")...))
	equal(t, "whether the credential's content opens it", opens(s, target.Disk(0), firstPassphrase), true)
	u.waitUnit("dev-lund-db.device", "active")
	refused(t, u.Run("lunctl", "detach", "db"), "Busy")
	refused(t, u.tryAttach(db, u.passphraseFlags(secondPassphrase)...), "WrongPassphrase")
	refused(t, u.tryAttach(db), "Conflict", "--passphrase-file")
	stopPortals(target)
	u.waitOutage("db", "")
	startPortals(target)
	u.waitHealthy("db")
	writer.Finish()
	// The device holds data now, although no signature says so.
	refused(t, u.tryMount("db", u.newPlace(), "--format"), "NotBlank")

	holder := u.Start("sh", "-c", `exec 3<"$0"; echo open; exec sleep infinity`, db.device())
	holder.WaitForOutput("open")
	stopPortals(target)
	u.waitOutage("db", "")
	u.detach("db", "--force")
	startPortals(target)
	refused(t, u.tryAttach(db, flags...), "Busy", "forced detach")
	holder.Stop(syscall.SIGTERM)
	u.WaitClean(target)

	u.attach(db, append(flags, "--read-only")...)
	equal(t, "whether it is read-only", u.Must("blockdev", "--getro", db.device()), "1")
	u.detach("db")
	u.CheckClean(target)
}

func TestTheEncryptionGuide(t *testing.T) {
	s, u := begin(t)
	host, u := u.onSecondHost()
	target := newManualTarget(s, manualIQN, lab.CHAP{})
	s.Defer(func() { u.Shell(`rm -f /etc/credstore.encrypted/db*; rmdir /srv/db || true`) })
	u.secretFile("first", firstPassphrase+"\n") // the page has the reader write these in an editor
	u.secretFile("second", secondPassphrase+"\n")

	guide{page: "docs/guide-encryption.md", hosts: map[string]user{"": u}, reboot: func() {
		u.writeNote("/srv/db")
		host.Reboot()
		u.waitBooted()
		u.Must("lunctl", "wait", "db")
		u.waitHealthy("db")
		u.checkNote("/srv/db")
	}}.follow(t)

	equal(t, "whether the new passphrase opens it", opens(s, target.Disk(0), secondPassphrase), true)
	u.CheckClean(target)
}

func TestARefusedExclusiveAttachLeavesAFreeLUNFree(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	db, disk := array.used("db", "ext4")
	flags := u.passphraseFlags(firstPassphrase, "--exclusive", "--format")

	refused(t, u.tryAttach(db, flags...), "NotBlank")

	equal(t, "the keys on the LUN", len(disk.Reservation().Keys), 0)
	u.attach(db, exclusive...)
	u.detach("db")
	refused(t, u.tryAttach(db, flags...), "NotBlank")
	equal(t, "whether a parked LUN is still reserved", disk.Reservation().Holder != 0, true)
	u.CheckClean(array.Target)
}
