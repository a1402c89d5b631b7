//go:build lab

package scenarios

import (
	"strings"
	"syscall"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func (u user) asNobody(args ...string) lab.Result {
	u.t.Helper()
	return u.Exec(lab.Command{Args: args, Unprivileged: true})
}

func TestUnprivilegedCallerMayOnlyLook(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{0, 1}})
	db := volumeOf("db", target, 0)
	u.attachWhole(db)

	refused(t, u.asNobody(volumeOf("mine", target, 1).attachCommand()...), "AccessDenied")
	refused(t, u.asNobody("lunctl", "detach", "db"), "AccessDenied")
	refused(t, u.asNobody("lunctl", "discover", lab.Portal1), "AccessDenied")
	equal(t, "exit code of busctl", u.asNobody(busctl("Detach", "sa{sv}", "db", "0")...).Code, 1)

	contains(t, "their list", u.asNobody("lunctl", "list").Stdout, "db", "healthy")
	equal(t, "volumes", len(u.list()), 1)
	u.proveAndDetach(db, target)
}

// allowNobody adds a polkit rule that lets the unprivileged user do all that lund offers.
func (u user) allowNobody() {
	u.t.Helper()
	u.scene.Defer(func() { u.restart("polkit") })
	u.WriteFile("/etc/polkit-1/rules.d/10-lab.rules", `polkit.addRule(function(action, subject) {
		if (action.id.indexOf("org.lund.iscsi1.") == 0 && subject.user == "nobody") return polkit.Result.YES;
	});`, 0o644)
	u.restart("polkit")
}

func TestPolkitRuleLetsAUserAttach(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	u.allowNobody()

	// lund reads a secret's file as root, so naming one stays root's privilege.
	r := u.asNobody(busctl("Attach", "ssasta{sv}", "db", target.IQN, "1", lab.Portal1, "0",
		"2", "chap_user", "s", "host", "chap_secret_file", "s", u.secretFile("chap", "roots-own-secret"))...)
	equal(t, "exit code with a secret's file", r.Code, 1)
	u.CheckClean(target)

	succeeded(t, u.asNobody(db.attachCommand()...))
	u.CheckIO(db.device(), target.Disk(0))
	succeeded(t, u.asNobody("lunctl", "detach", "db"))
	u.CheckClean(target)
}

func TestWithoutPolkitOnlyRootMayChange(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	u.allowNobody()
	s.Defer(func() { u.Must("systemctl", "unmask", "--runtime", "polkit") })
	u.Must("systemctl", "mask", "--runtime", "--now", "polkit")

	refused(t, u.asNobody(db.attachCommand()...), "AccessDenied")
	u.CheckClean(target)

	u.attach(db)
	u.proveAndDetach(db, target)
}

func TestCHAP(t *testing.T) {
	const secret = `-a "b" #c=d é'$x`
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{CHAP: lab.CHAP{User: "host", Secret: secret}})
	db := volumeOf("db", target, 0)

	refused(t, u.tryAttach(db), "AuthenticationFailed")

	succeeded(t, u.Exec(lab.Command{Args: db.attachCommand("--chap-user", "host", "--chap-secret-file", "-"), Stdin: secret + "\n"}))
	u.waitFor("db", "healthy 3/3")
	u.proveAndDetach(db, target)
}

func TestMutualCHAPRefusesAnImpostor(t *testing.T) {
	s, u := begin(t)
	chap := lab.CHAP{User: "host", Secret: "the-hosts-secret", UserIn: "array", SecretIn: "the-arrays-secret"}
	target := s.NewTarget(lab.TargetSpec{CHAP: chap})
	db := volumeOf("db", target, 0)
	flags := []string{
		"--chap-user", chap.User, "--chap-secret-file", u.secretFile("out", chap.Secret),
		"--chap-user-in", chap.UserIn, "--chap-secret-in-file", u.secretFile("in", chap.SecretIn),
	}
	u.attachWhole(db, flags...)
	u.proveAndDetach(db, target)

	chap.SecretIn = "an-impostors-guess"
	target.SetCHAP(chap)

	refused(t, u.tryAttach(db, flags...), "AuthenticationFailed")
	u.CheckClean(target)
}

func TestDiscoveryCHAP(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0).via(lab.Portal1)
	s.SetDiscoveryCHAP(lab.CHAP{User: "seeker", Secret: "discovery-secret"})

	refused(t, u.Run("lunctl", "discover", lab.Portal1), "AuthenticationFailed")

	u.attach(db, "--discover", "--discovery-chap-user", "seeker", "--discovery-chap-secret-file", u.secretFile("discovery", "discovery-secret"))
	u.waitFor("db", "healthy 3/3")
	u.proveAndDetach(db, target)
}

func TestSecretsStaySecret(t *testing.T) {
	const mark = "hush-hush" // in every secret, the wrong one too
	s, u := begin(t)
	chap := lab.CHAP{User: "host", Secret: mark + "-out", UserIn: "array", SecretIn: mark + "-in"}
	target := s.NewTarget(lab.TargetSpec{CHAP: chap})
	s.SetDiscoveryCHAP(lab.CHAP{User: "seeker", Secret: mark + "-discovery"})
	db := volumeOf("db", target, 0).via(lab.Portal1)
	flags := func(secret string) []string {
		return []string{
			"--chap-user", chap.User, "--chap-secret-file", u.secretFile("out", secret),
			"--chap-user-in", chap.UserIn, "--chap-secret-in-file", u.secretFile("in", chap.SecretIn),
			"--discover", "--discovery-chap-user", "seeker", "--discovery-chap-secret-file", u.secretFile("discovery", mark+"-discovery"),
		}
	}
	// Sampling the process list would miss a child that lives for a moment.
	children := u.Start("strace", "--follow-forks", "--trace=execve", "--signal=none", "--no-abbrev", "--string-limit=4096", "--attach="+u.daemonPID())
	children.WaitForOutput("attached")
	signals := u.Start("busctl", "monitor", "--match=type=signal")
	signals.WaitForOutput("Monitoring")

	failure := u.tryAttach(db, flags(mark+"-wrong")...)
	refused(t, failure, "AuthenticationFailed")
	u.attachWhole(db, flags(chap.Secret)...)
	signals.WaitForOutput("healthy")

	for _, place := range []struct{ name, text, proof string }{
		{"the error", failure.Stderr, "AuthenticationFailed"},
		{"the arguments of lund's children", children.Stop(syscall.SIGINT).Stderr, "execve("},
		{"the arguments of all processes", u.Must("ps", "axww"), "lund"},
		{"the signals", signals.Stop(syscall.SIGTERM).Stdout, "PropertiesChanged"},
		{"the properties", u.Must("busctl", "call", busName, managerPath, "org.freedesktop.DBus.ObjectManager", "GetManagedObjects"), target.IQN},
		{"the status", u.Must("lunctl", "status", "db", "--json"), target.IQN},
		{"the journal", u.Journal("--output=verbose"), target.IQN},
	} {
		contains(t, place.name, place.text, place.proof) // or the search proves nothing
		if strings.Contains(place.text, mark) {
			t.Errorf("a secret is in %s:\n%s", place.name, place.text)
		}
	}
	modes := u.Shell(`grep -rlsZ -D skip -e "$1" /var/lib/lund /run/lund /etc/lund /etc/iscsi /var/lib/iscsi /etc/multipath /tmp |
		xargs -0 -r stat --format='%a %n' | grep -v '^600 ' || true`, mark)
	equal(t, "files with a secret that are not 0600", modes, "")
	u.proveAndDetach(db, target)
}
