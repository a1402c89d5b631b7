//go:build lab

package scenarios

import (
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
	"github.com/lund-storage/lund/contrib/lab/transcript"
)

// guide is a page whose sessions are typed from top to bottom.
type guide struct {
	page  string
	hosts map[string]user // by prompt
	// reboot stands in for "sudo reboot".
	reboot func()
	// atHeading has what happens outside the shell at the start of a section.
	atHeading map[string]func()
}

// follow types every command, as root only if it begins with sudo, and compares what it prints with the page.
func (g guide) follow(t *testing.T) {
	steps := transcript.Parse(readCheckout(t, g.page))
	if len(steps) == 0 {
		t.Fatalf("%s has no session", g.page)
	}
	for _, step := range steps {
		event := g.atHeading[step.Heading]
		if event != nil {
			delete(g.atHeading, step.Heading)
			event()
		}
		u := g.hosts[step.Host]
		switch {
		case step.File != "":
			u.WriteFile(step.File, step.Content, 0o644)
		case step.Command == "sudo reboot":
			g.reboot()
		default:
			u.typeCommand(step)
		}
	}
	equal(t, "sections that the page no longer has", len(g.atHeading), 0)
}

func (u user) typeCommand(step transcript.Step) {
	u.t.Helper()
	command, asRoot := strings.CutPrefix(step.Command, "sudo ")
	r := u.Exec(lab.Command{Args: []string{"sh", "-c", "exec 2>&1; cd /var/tmp; " + command}, Unprivileged: !asRoot})
	shouldFail := strings.HasPrefix(step.Output, "lunctl: ") || strings.Contains(step.Output, ", fenced,")
	if !step.Shows(r.Stdout) || (r.Code != 0) != shouldFail {
		u.t.Errorf("%s$ %s\nexited with %d, and printed:\n%s\nThe page shows:\n%s", step.Host, step.Command, r.Code, r.Stdout, step.Output)
	}
}

// newManualTarget makes the target that the guides assume.
func newManualTarget(s *lab.Scene, iqn string, chap lab.CHAP) *lab.Target {
	target := s.NewTarget(lab.TargetSpec{IQN: iqn, Portals: []string{lab.Portal1, lab.Portal2}, CHAP: chap})
	target.Map(0, s.NewDisk(lab.DiskSpec{Size: 1 << 30}))
	return target
}

// waitBooted waits until the boot has started every unit.
func (u user) waitBooted() { u.Run("systemctl", "is-system-running", "--wait") }

func TestTheREADMEsSessionSurvivesAReboot(t *testing.T) {
	s, _ := begin(t)
	host := s.FreshHost()
	u := user{host.Host, t, s}
	target := newManualTarget(s, manualIQN, lab.CHAP{})
	u.Shell(`mkdir /var/tmp/dist; cp "$1" /var/tmp/dist/`, u.receive(checkout(t), "dist", "lund_*.deb"))

	guide{page: "README.md", hosts: map[string]user{"": u}, reboot: func() {
		u.Must("touch", "/srv/db/written-before")
		host.Reboot()
		u.waitBooted()
		u.Must("lunctl", "wait", "db")
		u.waitHealthy("db")
	}}.follow(t)

	u.Must("test", "-e", "/srv/db/written-before")
	u.unmount("/srv/db")
	u.detach("db")
	u.CheckClean(target)
}

// database is the service that the guide assumes. It adds a row to an SQLite database at each start.
const database = `[Service]
User=db
ExecStartPre=python3 -c 'import sqlite3; sqlite3.connect("/srv/db/data/db").executescript("create table if not exists t(x); insert into t values(1)")'
ExecStart=tail -f /srv/db/data/db
StandardOutput=null

[Install]
WantedBy=multi-user.target
`

func TestTheDatabaseGuide(t *testing.T) {
	s, u := begin(t)
	host, u := u.onSecondHost()
	target := newManualTarget(s, manualIQN, lab.CHAP{User: "db", Secret: "a-long-secret"})
	u.secretFile("db", "a-long-secret\n") // the page has the reader write this in an editor
	u.WriteFile("/etc/systemd/system/db.service", database, 0o644)
	u.Must("useradd", "--system", "db")
	s.Defer(func() { u.Shell("systemctl disable --now db; userdel db; rmdir /srv/db || true") })

	guide{page: "docs/guide-database.md", hosts: map[string]user{"": u}, reboot: func() {
		host.Reboot()
		u.waitBooted()
		u.waitHealthy("db")
		const count = `import sqlite3; print(*sqlite3.connect("/srv/db/data/db").execute("select count(*) from t").fetchone())`
		equal(t, "the database's starts", u.Must("python3", "-c", count), "2")
	}}.follow(t)

	u.CheckClean(target)
}

func TestTheTakeoverGuide(t *testing.T) {
	s, b := begin(t)
	host, a := b.onSecondHost()
	target := newManualTarget(s, manualIQN, lab.CHAP{})
	newManualTarget(s, "iqn.2026-01.org.example:scratch", lab.CHAP{})
	s.Defer(func() {
		a.Run("rmdir", "/srv/db")
		b.Run("rmdir", "/srv/db")
	})

	guide{page: "docs/guide-takeover.md", hosts: map[string]user{"a": a, "b": b}, atHeading: map[string]func(){
		"4. Take over from a dead host": host.PowerLoss,
		"5. When the old host returns": func() {
			host.Boot()
			a.waitBooted()
			a.waitStatus("db", "dormant", func(s status) bool { return s.State == "dormant" })
		},
	}}.follow(t)

	a.CheckClean(target)
	b.CheckClean(target)
}
