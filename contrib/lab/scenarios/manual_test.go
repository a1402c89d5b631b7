//go:build lab

package scenarios

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

const manualIQN = "iqn.2026-01.org.example:db"

var (
	// A command is a line of an indented block, with those that continue it.
	manualCommand = regexp.MustCompile(`(?m)^ {4,}(?:sudo )?((?:lunctl|lund|busctl|journalctl|systemctl) (?:.*\\\n)*.*)$`)
	fencedBlock   = regexp.MustCompile("(?s)```(\\w+)\n(.*?)```")
)

// reader is someone who types what a page says, on a host with the array that the manual supposes.
type reader struct {
	user
	target *lab.Target
	db     volume
}

func newReader(t *testing.T) reader {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{IQN: manualIQN, LUNs: []int{0, 1}})
	return reader{u, target, volumeOf("db", target, 0).via(lab.Portal1, lab.Portal2)}
}

// supposes has what a command's page takes for granted, by a word of the command. It may fill in a placeholder.
var supposes = map[string]func(r reader, command string) string{
	"--chap-secret-file /root/db.secret": func(r reader, command string) string {
		r.target.SetCHAP(lab.CHAP{User: "db", Secret: "the-first-secret"})
		r.secretFile("db", "the-first-secret")
		return command
	},
	"--chap-secret-file FILE": func(r reader, command string) string {
		r.detach("db")
		r.target.SetCHAP(lab.CHAP{User: "db", Secret: "the-first-secret"})
		return strings.Replace(command, "FILE", r.secretFile("db", "the-first-secret"), 1)
	},
	"/root/new.secret": func(r reader, command string) string {
		r.target.SetCHAP(lab.CHAP{User: "db", Secret: "the-second-secret"})
		r.secretFile("new", "the-second-secret")
		return command
	},
	"--expected-holder ID": func(r reader, command string) string {
		r.detach("db")
		id := strings.Trim(strings.TrimPrefix(r.Must("busctl", "get-property", busName, managerPath, busName+".Manager", "HostId"), "s "), `"`)
		return strings.Replace(command, " ID", " "+id, 1) + "\n" + strings.Join(r.db.attachCommand("--exclusive"), " ")
	},
	":scratch": func(r reader, command string) string {
		r.scene.NewTarget(lab.TargetSpec{IQN: "iqn.2026-01.org.example:scratch"})
		return command
	},
	"lunctl adopt": func(r reader, command string) string {
		r.detach("db")
		return strings.Replace(command, "/dev/mapper/mpatha", r.attachByHand(r.target, lab.CHAP{}), 1)
	},
}

func TestTheManualsCommandsWork(t *testing.T) {
	pages, _ := filepath.Glob(checkout(t) + "/docs/*.md")
	ran := 0
	for _, page := range append(pages, checkout(t)+"/README.md") {
		text := fencedBlock.ReplaceAllString(readCheckout(t, strings.TrimPrefix(page, checkout(t))), "")
		commands := manualCommand.FindAllStringSubmatch(text, -1)
		ran += len(commands)
		if len(commands) == 0 {
			continue
		}
		t.Run(filepath.Base(page), func(t *testing.T) { runPage(t, commands) })
	}
	if ran < 28 {
		t.Errorf("only %d commands were found", ran)
	}
}

// runPage runs the matches of manualCommand on one page, and attaches the volume where the page assumes it.
func runPage(t *testing.T, commands [][]string) {
	r := newReader(t)
	r.scene.Defer(func() { r.Shell("lunctl unmount /srv/db; umount /srv/db || true; rm -rf /srv/db") })
	attached := false
	for _, match := range commands {
		command := match[1]
		if strings.Contains(strings.ToLower(command), "attach ") {
			attached = true
		} else if !attached {
			r.attachWhole(r.db)
			attached = true
		}
		for word, prepare := range supposes {
			if strings.Contains(command, word) {
				command = prepare(r, command)
			}
		}
		t.Log(command)
		r.Shell(command)
		if strings.HasPrefix(command, "lunctl attach") {
			r.waitHealthy("db")
		}
		attached = (attached && !strings.HasPrefix(command, "lunctl detach")) || strings.Contains(command, "--release")
	}
}

func TestTheManualsFstabLineMountsAndWaitsWithoutLimit(t *testing.T) {
	r := newReader(t)
	fillDisk(r.scene, r.target.Disk(0), "ext4")
	uuid := r.scene.Host.Must("blkid", "--probe", "--match-tag=UUID", "--output=value", r.target.Disk(0).File)
	line := regexp.MustCompile(`UUID=\.\.\. .*\n`).FindString(readCheckout(t, "docs/layers.md"))
	r.keepFstab("/srv/db")
	r.WriteFile("/etc/fstab", strings.Replace(line, "...", uuid, 1), 0o644)
	r.Must("systemctl", "daemon-reload")
	device := r.Must("systemd-escape", "--path", "--suffix=device", "/dev/disk/by-uuid/"+uuid)
	equal(t, "systemd's wait for the device", r.Must("systemctl", "show", "--value", "--property=JobRunningTimeoutUSec", device), "infinity")
	r.attach(r.db)

	r.Must("systemctl", "start", "srv-db.mount")

	r.checkMounted("/srv/db", "ext4")
	r.Must("systemctl", "stop", "srv-db.mount")
	r.detach("db")
	r.CheckClean(r.target)
}

func TestTheManualsCallersAttach(t *testing.T) {
	programs := map[string]string{}
	for _, block := range fencedBlock.FindAllStringSubmatch(readCheckout(t, "docs/dbus.md"), -1) {
		programs[block[1]] = cmp.Or(programs[block[1]], block[2])
	}
	source := filepath.Join(t.TempDir(), "main.go")
	if err := os.WriteFile(source, []byte(programs["go"]), 0o600); err != nil {
		t.Fatal(err)
	}
	binary, err := lab.Build(source)
	if err != nil {
		t.Fatal(err)
	}
	r := newReader(t)
	r.Install("caller", binary)

	for _, command := range []lab.Command{{Args: []string{"caller"}}, {Args: []string{"python3"}, Stdin: programs["python"]}} {
		result := r.Exec(command)
		succeeded(t, result)
		equal(t, "what it prints", result.Stdout, r.db.device()+"\n")
		r.proveAndDetach(r.db, r.target)
	}
}

func TestTheRunningServiceIsWhatTheInstalledXMLSays(t *testing.T) {
	r := newReader(t)
	r.attach(r.db)
	var running string
	for _, path := range []string{managerPath, managerPath + "/volume/db"} {
		running += r.Must("busctl", "introspect", "--xml-interface", busName, path)
	}
	describe := func(text string) (members []string) {
		for _, iface := range regexp.MustCompile(`(?s)<interface name="org\.lund.*?</interface>`).FindAllString(text, -1) {
			members = append(members, regexp.MustCompile(`\b(name|type|direction|access|value)="[^"]*"`).FindAllString(iface, -1)...)
		}
		return members
	}
	installed := describe(r.ReadFile("/usr/share/dbus-1/interfaces/" + busName + ".xml"))
	contains(t, "the installed XML", strings.Join(installed, " "), `name="Attach"`, `name="PathsUp"`)
	equal(t, "the running service", describe(running), installed)
}
