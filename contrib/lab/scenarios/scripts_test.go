//go:build lab

package scenarios

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// failure is an error as lunctl prints it with --json.
type failure struct{ Kind, Message string }

// outcome is what a command that changes something prints with --json.
type outcome struct {
	Name    string
	Changed bool
	Changes []string
	Error   *failure
}

func (u user) outcomeOf(command []string, flags ...string) (o outcome) {
	u.t.Helper()
	decode(u.t, u.Must(slices.Concat(command, flags, []string{"--json"})...), &o)
	return o
}

// checkChangesOnce proves that a dry run foresees a command's changes and makes none, and that a repeat finds nothing to do.
func (u user) checkChangesOnce(change string, command ...string) {
	u.t.Helper()
	foreseen := u.outcomeOf(command, "--dry-run")
	contains(u.t, "the changes of "+command[1], strings.Join(foreseen.Changes, "; "), change)
	done := u.outcomeOf(command)
	equal(u.t, "what "+command[1]+" has changed", []any{done.Changed, done.Changes}, []any{true, foreseen.Changes})
	equal(u.t, "what a repeated "+command[1]+" has changed", u.outcomeOf(command).Changes, []string{})
}

func TestEveryChangeHasADryRunAndSaysWhetherItChanged(t *testing.T) {
	s, u := begin(t)
	chap := lab.CHAP{User: "db", Secret: "the-first-secret"}
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, CHAP: chap})
	s.Defer(func() { u.Run("lunctl", "undrain", "--all") })
	db, place := volumeOf("db", target, 0), u.newPlace()
	login := []string{"--chap-user", "db", "--chap-secret-file", u.secretFile("db", chap.Secret)}

	u.checkChangesOnce("attach LUN 0", db.attachCommand(append(login, "--exclusive")...)...)
	u.waitHealthy("db")
	u.checkChangesOnce("format", "lunctl", "mount", "db", place, "--format")
	u.checkChangesOnce("remount", "lunctl", "mount", "db", place, "-o", "nodev")
	u.checkChangesOnce("ride_out: 120s -> 300s", "lunctl", "update", "db", "--ride-out", "5m")
	target.Disk(0).Resize(2 * lab.DefaultSize)
	u.checkChangesOnce("filesystem", "lunctl", "resize", "db")
	u.checkChangesOnce("(paths: 1)", "lunctl", "drain", lab.Portal2)
	u.checkChangesOnce("undrain", "lunctl", "undrain", lab.Portal2)
	var settings struct {
		CHAPUser string `json:"chap_user"`
		Declared *bool
	}
	decode(t, u.Must("lunctl", "status", "db", "--json"), &settings)
	equal(t, "the settings", []any{settings.CHAPUser, *settings.Declared}, []any{"db", false})
	newSecret := u.outcomeOf([]string{"lunctl", "update", "db", "--chap-user", "db", "--chap-secret-file", u.secretFile("new", "the-second-secret")}, "--dry-run")
	equal(t, "a new secret", newSecret.Changes, []string{"chap_secret: a new one"})
	var busy outcome
	decode(t, u.Run("lunctl", "detach", "db", "--json").Stdout, &busy)
	equal(t, "the error", busy.Error.Kind, "Busy")
	u.checkChangesOnce("unmount", "lunctl", "unmount", place)
	u.checkChangesOnce("detach", "lunctl", "detach", "db")
	u.checkChangesOnce("free LUN 0", db.lunCommand("release", login...)...)
	u.checkChangesOnce("reserve LUN 0", db.lunCommand("fence", login...)...)

	journal := u.Journal("VOLUME=db")
	contains(t, "the journal", journal, "Update called: ride_out: 120s -> 300s (caller=lunctl[", "caller_uid=0", "Detach called: detach")
	equal(t, "the updates in the journal", strings.Count(journal, "Update called"), 1)
	contains(t, "the journal of one address", u.Journal("ADDRESS=192.0.2.33"), "path drained")
	u.CheckClean(target)
}

func TestCommandsWorkOnSeveralVolumes(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	place := u.newPlace()
	for _, v := range []struct{ name, label, directory string }{{"data", "shop", ""}, {"logs", "shop", "/logs"}, {"other", "blog", ""}} {
		lun, _ := array.blank(v.name, "ext4")
		u.attach(lun, "--label", "app="+v.label, "--directory", place+"/"+v.label+v.directory, "--format")
	}
	reports := func(command ...string) (text []string, status int) {
		r := u.Run(append(command, "--json")...)
		var outcomes []outcome
		decode(t, r.Stdout, &outcomes)
		for _, o := range outcomes {
			text = append(text, fmt.Sprint(o.Name, " ", o.Changed, " ", cmp.Or(o.Error, new(failure)).Kind))
		}
		return text, r.Code
	}

	got, status := reports("lunctl", "update", "--label", "app=shop", "--ride-out", "forever")
	equal(t, "the update", []any{got, status}, []any{[]string{"data true ", "logs true "}, 0})
	got, status = reports("lunctl", "update", "logs", "typo", "other", "--ride-out", "forever")
	equal(t, "the update", []any{got, status}, []any{[]string{"logs false ", "typo false NotFound", "other true "}, 1})
	equal(t, "the labels", u.status("data").Labels, map[string]string{"app": "shop"})
	equal(t, "the wait", u.Must("lunctl", "wait", "--all"), "data: usable\nlogs: usable\nother: usable")

	// One of these is mounted inside the other.
	equal(t, "the detach", u.Must("lunctl", "detach", "--label", "app=shop", "--unmount"), "data: detached\nlogs: detached")
	equal(t, "the volumes that are left", len(u.list()), 1)
	u.checkOrdinary(place + "/shop")
	u.detach("other", "--unmount")
	u.CheckClean(array.Target)
}

func TestASecondRunOfThePlaybookChangesNothing(t *testing.T) {
	s, u := begin(t)
	chap := lab.CHAP{User: "db", Secret: "a-vaulted-secret"}
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, CHAP: chap})
	array := newShelf(s)
	old, _ := array.blank("old", "ext4")
	place := u.newPlace()
	u.attach(old, "--directory", place+"/old", "--format")
	u.WriteFile("/root/inventory.yml", fmt.Sprintf(`all:
  hosts:
    localhost:
      ansible_connection: local
      ansible_python_interpreter: /usr/bin/python3
      ansible_pipelining: true
      lund_volumes:
        - {name: db, target: %q, portals: [%q, %q], lun: 0, chap_user: db, chap_secret: %s, flags: [--exclusive, --directory, %s, --format]}
        - {name: old, state: absent}
`, target.IQN, lab.Portal1, lab.Portal2, chap.Secret, place+"/db"), 0o600)
	command := []string{"env", "LC_ALL=C.UTF-8", "HOME=/root", "ansible-playbook", "-i", "/root/inventory.yml", "/usr/share/lund/volumes.yml"}
	play := func(flags ...string) string { return u.Must(append(command, flags...)...) }

	contains(t, "the check", play("--check"), "changed=2", "failed=0")
	equal(t, "the volume after the check", u.list()[0].Name, "old")
	contains(t, "the first run", play(), "changed=2", "failed=0")
	u.waitHealthy("db")
	writer := u.startFileWriter(place + "/db")
	contains(t, "the second run", play(), "changed=0", "failed=0")
	u.Must("sed", "-i", "s/lun: 0/lun: 5/", "/root/inventory.yml")
	contains(t, "a run that asks for another LUN", u.Run(command...).Stdout, "lunctl: Conflict", "failed=1")

	writer.Finish()
	equal(t, "whether the journal has the secret", strings.Contains(u.Journal(), chap.Secret), false)
	u.CheckClean(array.Target)
	u.detach("db", "--unmount")
	u.CheckClean(target)
}
