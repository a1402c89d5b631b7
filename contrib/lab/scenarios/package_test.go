//go:build lab

package scenarios

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

const newerVersion = "999.0"

// here runs a command on the build machine.
func here(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "MAKEFLAGS=")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func checkout(t *testing.T) string {
	t.Helper()
	root, err := lab.Checkout()
	if err != nil {
		t.Fatal(err)
	}
	return root
}

// buildNewer returns a directory that has packages with a later version.
func buildNewer(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	here(t, checkout(t), "make", "package-lund", "VERSION="+newerVersion, "BUILD="+dir, "DIST="+dir)
	return dir
}

// receive copies the one file that matches to the host, and returns its path there.
func (u user) receive(elem ...string) string {
	u.t.Helper()
	paths, _ := filepath.Glob(filepath.Join(elem...))
	equal(u.t, "the files that match "+filepath.Join(elem...), len(paths), 1)
	data, err := os.ReadFile(paths[0])
	if err != nil {
		u.t.Fatal(err)
	}
	path := "/var/tmp/" + filepath.Base(paths[0])
	u.WriteFile(path, string(data), 0o644)
	return path
}

// family is how a kind of package is handled. Each script takes the package's file as $1.
type family struct{ pattern, install, upgrade, remove, verify string }

// lifeOfAPackage installs, upgrades and removes lund under writers, and installs it again to detach.
func lifeOfAPackage(t *testing.T, f family) user {
	newer := buildNewer(t)
	s, _ := begin(t)
	u := user{s.FreshHost().Host, t, s}
	first, second := u.receive(checkout(t), "dist", f.pattern), u.receive(newer, f.pattern)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{0, 1}})
	const driver = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec/lund~iscsi"

	u.Shell(f.install, first)
	equal(t, "the unit", u.Shell("systemctl is-active lund; systemctl is-enabled lund"), "active\nenabled")
	equal(t, "files that differ from the package", u.Shell(f.verify), "")
	contains(t, "the driver", u.Must(driver+"/iscsi", "init"), "Success")
	writers := []*lab.Writer{u.StartWriter(u.attachWhole(volumeOf("plain", target, 0))), u.StartWriter(u.attachWhole(volumeOf("fenced", target, 1), "--exclusive"))}
	sessions := u.SessionIDs(target.IQN)
	undisturbed := func(after string) {
		for _, writer := range writers {
			writer.WaitForProgress()
		}
		equal(t, "the sessions after "+after, u.SessionIDs(target.IQN), sessions)
	}
	u.Shell(`systemctl start lund-volume@plain; echo 'retry_interval = 2' >` + configFile)

	u.Shell(f.upgrade, second)
	equal(t, "the version that runs", u.Must("busctl", "get-property", busName, managerPath, busName+".Manager", "Version"), `s "`+newerVersion+`"`)
	equal(t, "the configuration", u.ReadFile(configFile), "retry_interval = 2\n")
	equal(t, "the units", u.Shell("systemctl is-active lund-volume@plain; systemctl is-enabled lund"), "active\nenabled")
	u.waitFor("fenced", "healthy 2/2")
	undisturbed("an upgrade")

	distant := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal3}})
	inOutage := volumeOf("distant", distant, 0)
	u.attachWhole(inOutage, "--ride-out", "forever")
	stopPortals(distant)
	s.Until("the overrides", u.hasOverrides)

	contains(t, "what a removal says", u.Shell(f.remove+" 2>&1"), "volumes stay attached")
	equal(t, "what is left", u.Shell(`set +e; pgrep -x lund; ls -d /usr/sbin/lund /usr/libexec/lund "$1" /etc/systemd/system/*/lund.service 2>/dev/null; true`, driver), "")
	undisturbed("a removal")
	equal(t, "whether a removal in an outage leaves the overrides", u.hasOverrides(), false)
	startPortals(distant)
	u.CheckIO(u.Maps()[distant.Disk(0).WWID].Device, distant.Disk(0))

	u.Shell(f.install, second)
	u.waitFor("plain", "healthy 2/2")
	u.waitFor("fenced", "healthy 2/2")
	undisturbed("a new installation")
	for lun, writer := range writers {
		target.Disk(lun).CheckWrites(writer.Finish())
	}
	u.detach("plain")
	u.detach("fenced")
	u.proveAndDetach(inOutage, distant)
	u.CheckClean(target)
	return u
}

func TestDEBIsInstalledUpgradedAndPurgedUnderIO(t *testing.T) {
	u := lifeOfAPackage(t, family{
		pattern: "lund_*.deb", install: `apt install --yes "$1"`, upgrade: `apt install --yes "$1"`,
		remove: "{ apt remove --yes lund; dpkg --purge lund; }", verify: "dpkg --verify lund",
	})

	u.Must("dpkg", "--purge", "lund")
	equal(t, "what a purge leaves of a host with no volumes", u.Glob("/var/lib/lund", "/etc/lund"), nil)
}

// Debian's rpm knows nothing of Debian's packages, so the dependencies go unchecked.
func TestRPMIsInstalledUpgradedAndRemovedUnderIO(t *testing.T) {
	lifeOfAPackage(t, family{
		pattern: "lund-[0-9]*.rpm", install: `rpm --nodeps --install "$1"`, upgrade: `rpm --nodeps --upgrade "$1"`,
		remove: "rpm --erase lund", verify: "rpm --nodeps --verify lund",
	})
}

func TestAFreshCloneGivesAPackageThatAttaches(t *testing.T) {
	clone := t.TempDir()
	here(t, clone, "git", "clone", "--quiet", "file://"+checkout(t), ".")
	here(t, clone, "make", "packages")
	s, _ := begin(t)
	u := user{s.FreshHost().Host, t, s}
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)

	u.Must("apt", "install", "--yes", u.receive(clone, "dist/lund_*.deb"), u.receive(clone, "dist/lund-kubernetes_*.deb"))

	u.attachWhole(db)
	u.proveAndDetach(db, target)
	equal(t, "the version", u.Must("lund", "--version"), "lund "+here(t, checkout(t), "packaging/version.sh"))

	// The RPM's scriptlets, in place of the DEB's.
	const state = "set +e; systemctl is-active lund-csi; ls /etc/systemd/system/*/lund-csi.service 2>/dev/null; true"
	u.Must("apt", "purge", "--yes", "lund-kubernetes")
	equal(t, "the driver", u.Shell(state), "inactive")
	u.Must("rpm", "--nodeps", "--install", u.receive(clone, "dist/lund-kubernetes-*.rpm"))
	equal(t, "the driver", u.Shell(state), "active\n/etc/systemd/system/multi-user.target.wants/lund-csi.service")
	u.Must("rpm", "--erase", "lund-kubernetes")
	equal(t, "the driver", u.Shell(state), "inactive")
	equal(t, "its socket", u.Glob("/var/lib/kubelet/plugins_registry/*"), nil)
}
