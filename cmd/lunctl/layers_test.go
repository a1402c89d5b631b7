package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lund-storage/lund/daemon/volume"
)

func TestAdoptAllLeavesTheRootDiskAndSaysWhatIsLeft(t *testing.T) {
	const other = "iqn.2026-01.org.example:boot"
	f := start(t, volume.Status{Name: "logs", Persistent: true})
	f.adoptable = []volume.Adoptable{
		{Name: "mpatha", Device: "dm-0", WWID: "3600a", Target: target, InUse: true, ActivateLVM: true, BootTargets: []string{target}},
		{Name: "3600b", Device: "sdc", WWID: "3600b", Target: other, InUse: true, BootTargets: []string{other}},
		{Name: "3600c", Device: "sdd", WWID: "3600c", Target: other, LUN: 1, BootTargets: []string{other}},
		{Name: "logs", IsVolume: true, Target: other, LUN: 2, BootTargets: []string{other}},
	}
	const want = `mpatha: LUN 0 of iqn.2026-01.org.example:db
  would become /dev/lund/mpatha, with --activate-lvm
3600b: LUN 0 of iqn.2026-01.org.example:boot
  is left alone: the host needs / before lund can start
3600c: LUN 1 of iqn.2026-01.org.example:boot
  is left alone: nothing uses it; lunctl adopt NAME sdd takes it all the same
logs: LUN 2 of iqn.2026-01.org.example:boot
  is a volume already

4 disks listed.

Before the next boot:
- Leave the login to lund:
    iscsiadm -m node -T iqn.2026-01.org.example:db -o update \
      -n node.startup -v manual -n 'node.conn[0].startup' -v manual
- Leave node.startup of iqn.2026-01.org.example:boot as it is, or 3600b would
  not come back. lund borrows the sessions.
`
	f.expect("adopt --all --dry-run", result{stdout: want})
	if len(f.asked) != 0 {
		t.Fatalf("a dry run asked for %+v", f.asked)
	}

	f.expect("adopt --all", result{stdout: strings.Replace(want, "would become", "is now", 1)})
	adoption, _ := f.asked[0].(volume.Adoption)
	if len(f.asked) != 1 || adoption.Name != "mpatha" || adoption.Device != "3600a" || !adoption.Persistent {
		t.Errorf("it asked for %+v", f.asked)
	}
}

func TestAdoptAllKeepsEveryLoginThatADiskWouldMissAtBoot(t *testing.T) {
	f := start(t, volume.Status{Name: "vm"})
	f.adoptable = []volume.Adoptable{
		{Name: "mpatha", Device: "dm-0", Target: "iqn.a", InUse: true, BootTargets: []string{"iqn.a", "iqn.b", "iqn.d"}},
		{Name: "vm", IsVolume: true, Target: "iqn.c", BootTargets: []string{"iqn.c", "iqn.d"}},
	}

	printed := f.run("adopt --all").stdout

	for _, want := range []string{"will not come back at boot", "-T iqn.a ", "-T iqn.b ", "Leave node.startup of iqn.d as it is, or vm"} {
		if !strings.Contains(printed, want) {
			t.Errorf("%q is missing from:\n%s", want, printed)
		}
	}
	if strings.Count(printed, "iscsiadm") != 2 {
		t.Errorf("it turns off a login that vm needs:\n%s", printed)
	}
}

func TestLundIsToldThePathOfAPassphraseOnlyIfItCanReadThatToo(t *testing.T) {
	file := filepath.Join(t.TempDir(), "passphrase")
	err := os.WriteFile(file, []byte("\ufeffsome words\r\n"), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		flag     string
		asRoot   bool
		wantFile string
	}{{file, true, file}, {file, false, ""}, {"-", true, ""}} {
		f := start(t, degraded())
		f.machine.Privileged, f.stdin = c.asRoot, "some words\n"

		r := f.run(attachDB + " --format --passphrase-file " + c.flag)

		spec, _ := f.asked[0].(volume.Spec)
		want := volume.Encryption{On: true, Format: true, Passphrase: volume.Passphrase{Text: "some words", File: c.wantFile}}
		if r.status != 0 || spec.Layers.Encryption != want {
			t.Errorf("%+v gave %+v, and asked for %+v", c, r, spec.Layers)
		}
	}
}

func TestAPassphraseThatIsNoLineOfTextIsRefused(t *testing.T) {
	for content, cause := range map[string]string{"one\ntwo\n": "more than one line", "\xff\x00\x01": "luksAddKey", "\n": "empty"} {
		f := start(t, degraded())
		f.stdin = content
		r := f.run(attachDB + " --passphrase-file -")
		if r.status != exitFailure || !strings.Contains(r.stderr, "InvalidArgs") || !strings.Contains(r.stderr, cause) || len(f.asked) != 0 {
			t.Errorf("%q gave %+v", content, r)
		}
	}
}
