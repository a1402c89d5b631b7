//go:build lab

package scenarios

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

var shared *lab.Lab

func TestMain(m *testing.M) { lab.Main(m, lab.Options{}, &shared) }

// user is someone at the shell of one host.
type user struct {
	*lab.Host
	t     *testing.T
	scene *lab.Scene
}

// begin starts a scene, with a user on the main host.
func begin(t *testing.T) (*lab.Scene, user) {
	t.Helper()
	s := shared.Begin(t)
	return s, user{s.Host, t, s}
}

// volume is what a user knows of a LUN.
type volume struct {
	name    string
	target  string
	portals []string
	lun     int
}

// volumeOf names a LUN on all of its target's portals.
func volumeOf(name string, target *lab.Target, lun int) volume {
	return volume{name, target.IQN, target.Portals, lun}
}

// via returns the volume with other portals.
func (v volume) via(portals ...string) volume {
	v.portals = portals
	return v
}

func (v volume) device() string { return "/dev/lund/" + v.name }

func (v volume) attachCommand(flags ...string) []string {
	args := []string{"lunctl", "attach", v.name, "--target", v.target, "--lun", fmt.Sprint(v.lun)}
	for _, portal := range v.portals {
		args = append(args, "--portal", portal)
	}
	return append(args, flags...)
}

// attach attaches a volume, which may still be degraded, and returns its device.
func (u user) attach(v volume, flags ...string) string {
	u.t.Helper()
	device := u.Must(v.attachCommand(flags...)...)
	equal(u.t, "what attach prints", device, v.device())
	return device
}

// attachWhole is attach, and then waits for all paths.
func (u user) attachWhole(v volume, flags ...string) string {
	u.t.Helper()
	device := u.attach(v, flags...)
	u.waitHealthy(v.name)
	return device
}

func (u user) tryAttach(v volume, flags ...string) lab.Result {
	u.t.Helper()
	return u.Run(v.attachCommand(flags...)...)
}

func (u user) detach(name string, flags ...string) {
	u.t.Helper()
	u.Must(append([]string{"lunctl", "detach", name}, flags...)...)
}

// proveAndDetach is how most stories end: the device is the disk, and a detach leaves nothing.
func (u user) proveAndDetach(v volume, target *lab.Target) {
	u.t.Helper()
	u.CheckIO(v.device(), target.Disk(v.lun))
	u.detach(v.name)
	u.CheckClean(target)
}

// status is what `lunctl status --json` prints.
type status struct {
	Name, Target          string
	LUN                   int
	Portals               []string
	WWID, Device          string
	Size                  int64
	ReadOnly              bool `json:"read_only"`
	Exclusive             bool
	Holder                string
	Keys                  []string
	Labels                map[string]string
	State, Health, Reason string
	PathsUp               int `json:"paths_up"`
	PathsWanted           int `json:"paths_wanted"`
	Paths                 []pathStatus
}

type pathStatus struct {
	Portal, Interface, State, Disk string
	CurrentPortal                  string `json:"current_portal"`
	LastError                      string `json:"last_error"`
}

// summary is such as "degraded 2/3".
func (s status) summary() string { return fmt.Sprintf("%s %d/%d", s.Health, s.PathsUp, s.PathsWanted) }

func (u user) status(name string) (s status) {
	u.t.Helper()
	decode(u.t, u.Must("lunctl", "status", name, "--json"), &s)
	return s
}

func (u user) list() (all []status) {
	u.t.Helper()
	decode(u.t, u.Must("lunctl", "list", "--json"), &all)
	return all
}

func (u user) waitStatus(name, what string, holds func(status) bool) (s status) {
	u.t.Helper()
	u.scene.Eventually(name+" to be "+what, func() error {
		s = u.status(name)
		if !holds(s) {
			return fmt.Errorf("it is %+v", s)
		}
		return nil
	})
	return s
}

// waitFor waits for a summary, such as "degraded 2/3".
func (u user) waitFor(name, summary string) status {
	u.t.Helper()
	return u.waitStatus(name, summary, func(s status) bool { return s.summary() == summary })
}

func (u user) waitHealthy(name string) status {
	u.t.Helper()
	return u.waitStatus(name, "healthy", func(s status) bool { return s.Health == "healthy" && s.PathsUp == s.PathsWanted })
}

// restart restarts a unit. Scenarios do so more often than systemd's start limit allows.
func (u user) restart(unit string) {
	u.t.Helper()
	u.Shell(`systemctl reset-failed "$1" || true; systemctl restart "$1"`, unit)
}

// stop stops a unit until the end of the scene.
func (u user) stop(unit string) {
	u.t.Helper()
	u.scene.Defer(func() { u.restart(unit) })
	u.Must("systemctl", "stop", unit)
}

// leaveToGuard stops lund until the end of the scene, and waits for the guard. The host must have a volume attached.
func (u user) leaveToGuard() {
	u.t.Helper()
	u.stop("lund")
	u.waitJournal("guarding paths", "--unit=lund-guard")
}

// stopWithGuard also stops the guard, which would fail paths, scan for disks and rewrite multipathd's drop-in.
func (u user) stopWithGuard() {
	u.t.Helper()
	u.leaveToGuard()
	u.Must("systemctl", "stop", "lund-guard")
}

// stopWithSocket is stop for a daemon that its socket would start again at the first question.
func (u user) stopWithSocket(daemon string) {
	u.t.Helper()
	u.scene.Defer(func() {
		u.Shell(`systemctl reset-failed "$1" || true; systemctl is-active "$1" || systemctl start "$1.socket" "$1"`, daemon)
	})
	u.Must("systemctl", "stop", daemon+".socket", daemon+".service")
}

func (u user) daemonPID() string {
	u.t.Helper()
	pid := u.Must("systemctl", "show", "--property=MainPID", "--value", "lund")
	if pid == "0" {
		u.t.Fatal("lund is not running")
	}
	return pid
}

const configFile = "/etc/lund/lund.toml"

// configure restarts lund with a configuration that lasts until the end of the scene.
func (u user) configure(toml string) {
	u.t.Helper()
	u.scene.Defer(func() { u.restart("lund") })
	u.WriteFile(configFile, toml, 0o644)
	u.restart("lund")
}

// amendUnit restarts lund with a drop-in that lasts until the end of the scene.
func (u user) amendUnit(text string) {
	u.t.Helper()
	apply := func() {
		u.Must("systemctl", "daemon-reload")
		u.restart("lund")
	}
	u.scene.Defer(apply)
	u.WriteFile("/etc/systemd/system/lund.service.d/scene.conf", text, 0o644)
	apply()
}

// secretFile writes a secret to a file that only root can read, and returns its path.
func (u user) secretFile(name, secret string) string {
	u.t.Helper()
	path := "/root/" + name + ".secret"
	u.WriteFile(path, secret, 0o600)
	return path
}

// loginByHand makes a session as an administrator would.
func (u user) loginByHand(iqn, portal string) {
	u.t.Helper()
	u.Shell(`iscsiadm -m node -T "$1" -p "$2" -o new; iscsiadm -m node -T "$1" -p "$2" --login`, iqn, portal)
}

// sessionPortals returns the portal of each session with a target, in order.
func (u user) sessionPortals(iqn string) (portals []string) {
	u.t.Helper()
	for _, s := range u.Sessions(iqn) {
		portals = append(portals, s.Portal)
	}
	return portals
}

const (
	busName     = "org.lund.iscsi1"
	managerPath = "/org/lund/iscsi1"
)

// busctl returns the command that calls a method of the Manager.
func busctl(method string, args ...string) []string {
	return append([]string{"busctl", "call", busName, managerPath, busName + ".Manager", method}, args...)
}

// refused checks that lunctl failed with the named error, and that its message mentions each of the words.
func refused(t *testing.T, r lab.Result, kind string, words ...string) {
	t.Helper()
	if r.Code != 1 || r.Stdout != "" || !strings.Contains(r.Stderr, "lunctl: "+kind+": ") {
		t.Fatalf("want the error %s, but %v", kind, r)
	}
	contains(t, "the error", r.Stderr, words...)
}

func succeeded(t *testing.T, r lab.Result) {
	t.Helper()
	if r.Code != 0 {
		t.Fatal(r)
	}
}

func equal[V any](t *testing.T, what string, got, want V) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func contains(t *testing.T, what, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("%s lacks %q:\n%s", what, word, text)
		}
	}
}

func decode(t *testing.T, text string, into any) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), into); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
}

func readCheckout(t *testing.T, pattern string) string {
	t.Helper()
	data, err := lab.ReadCheckout(pattern)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
