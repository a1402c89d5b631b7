package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/lund-storage/lund/contrib/lab/wire"
)

// Host is a guest as one scene sees it.
type Host struct {
	scene  *Scene
	t      T
	guest  *guest
	cursor string // where the journal stood when the scene began
}

func (s *Scene) join(g *guest) *Host {
	s.t.Helper()
	h := &Host{scene: s, t: s.t, guest: g}
	// The journal is read from the cursor's own line on, so that must not be the last scene's.
	const mark = "echo a scene begins | systemd-cat; journalctl --sync; journalctl --quiet --lines=0 --show-cursor"
	_, h.cursor, _ = strings.Cut(h.Shell(mark), "cursor: ")
	return h
}

// Name is "main" or "second".
func (h *Host) Name() string { return h.guest.name }

// Initiator returns the host's iSCSI name.
func (h *Host) Initiator() string { return h.guest.initiator() }

func (h *Host) call(method string, args, reply any) {
	h.t.Helper()
	if err := h.guest.call(method, args, reply); err != nil {
		h.t.Fatalf("%s: %s: %v", h.guest.name, method, err)
	}
}

// Command is a program to run in a guest.
type Command struct {
	Args         []string
	Stdin        string
	Unprivileged bool          // run as the user "nobody"
	Timeout      time.Duration // of Wait; zero means three minutes
}

// Result is how a command went.
type Result struct {
	Args           []string
	Stdout, Stderr string
	Exited         bool
	Code           int
	Took           time.Duration // by the guest's clock
}

func (r Result) String() string {
	state := "is still running"
	if r.Exited {
		state = fmt.Sprintf("exited with %d after %s", r.Code, r.Took.Round(time.Millisecond))
	}
	return strings.TrimSpace(fmt.Sprintf("`%s` %s\n%s%s", strings.Join(r.Args, " "), state, r.Stdout, r.Stderr))
}

// Run runs a command as root, whatever its exit code.
func (h *Host) Run(args ...string) Result {
	h.t.Helper()
	return h.Exec(Command{Args: args})
}

// Must runs a command that has to succeed, and returns its output without surrounding space.
func (h *Host) Must(args ...string) string {
	h.t.Helper()
	r := h.Run(args...)
	if r.Code != 0 {
		h.t.Fatalf("%s: %v", h.guest.name, r)
	}
	return strings.TrimSpace(r.Stdout)
}

// Shell is Must for a script, which ends at the first command that fails. The arguments are $1 and so on.
func (h *Host) Shell(script string, args ...string) string {
	h.t.Helper()
	return h.Must(append([]string{"sh", "-ec", script, "sh"}, args...)...)
}

// Exec runs a command to its end.
func (h *Host) Exec(c Command) Result {
	h.t.Helper()
	return h.start(c).Wait()
}

// Process is a command in the background.
type Process struct {
	host    *Host
	command Command
	id      wire.ID
}

// Start runs a command as root in the background, until the end of the scene at most.
func (h *Host) Start(args ...string) *Process {
	h.t.Helper()
	return h.StartCommand(Command{Args: args})
}

// StartCommand is Start for any command.
func (h *Host) StartCommand(c Command) *Process {
	h.t.Helper()
	p := h.start(c)
	h.stopLater(func() { p.Stop(syscall.SIGKILL) })
	return p
}

// stopLater runs stop at the end of the scene, unless a reboot has done its work.
func (h *Host) stopLater(stop func()) {
	agent := h.guest.agent
	h.scene.activity.add(func() {
		if h.guest.agent == agent {
			stop()
		}
	})
}

func (h *Host) start(c Command) *Process {
	h.t.Helper()
	const nobody = 65534
	request := wire.Command{Args: c.Args, Stdin: []byte(c.Stdin)}
	if c.Unprivileged {
		request.UID = nobody
	}
	if c.Timeout == 0 {
		c.Timeout = callTimeout
	}
	p := &Process{host: h, command: c}
	h.call("Start", request, &p.id)
	return p
}

// Wait waits for the command to end.
func (p *Process) Wait() Result {
	h := p.host
	h.t.Helper()
	var out wire.Output
	err := h.guest.callWithin(p.command.Timeout, "Wait", p.id, &out)
	if errors.Is(err, errNoAnswer) {
		stuck := p.Peek()
		p.Signal(syscall.SIGKILL)
		h.t.Fatalf("%s: after %s, %v", h.guest.name, p.command.Timeout, stuck)
	}
	if err != nil {
		h.t.Fatalf("%s: %q: %v", h.guest.name, p.command.Args, err)
	}
	return p.result(out)
}

// Ended returns a channel that is closed when the command has ended, or its guest has. Unlike
// polling with Peek, it costs the guest nothing.
func (p *Process) Ended() <-chan struct{} {
	ended, call := make(chan struct{}), p.host.guest.agent.Go("Agent.Wait", p.id, new(wire.Output), nil)
	go func() {
		<-call.Done
		close(ended)
	}()
	return ended
}

// Peek returns what the command has printed so far, and whether it has ended.
func (p *Process) Peek() Result {
	p.host.t.Helper()
	var out wire.Output
	p.host.call("Peek", p.id, &out)
	return p.result(out)
}

// Signal signals the command and its children.
func (p *Process) Signal(sig syscall.Signal) {
	p.host.t.Helper()
	p.host.call("Signal", wire.Signal{ID: p.id, Number: int(sig)}, nil)
}

// Stop signals the command and waits for it.
func (p *Process) Stop(sig syscall.Signal) Result {
	p.host.t.Helper()
	p.Signal(sig)
	return p.Wait()
}

// WaitForOutput waits until the command has printed text on either stream.
func (p *Process) WaitForOutput(text string) {
	p.host.t.Helper()
	p.host.scene.Eventually(fmt.Sprintf("the output %q", text), func() error {
		if r := p.Peek(); !strings.Contains(r.Stdout+r.Stderr, text) {
			return errors.New(r.String())
		}
		return nil
	})
}

func (p *Process) result(out wire.Output) Result {
	return Result{Args: p.command.Args, Stdout: out.Stdout, Stderr: out.Stderr, Exited: out.Exited, Code: out.Code, Took: out.Took}
}

// ReadFile returns a file's content.
func (h *Host) ReadFile(name string) string {
	h.t.Helper()
	var data []byte
	h.call("ReadFile", name, &data)
	return string(data)
}

// File is one match of Glob.
type File = wire.File

// Glob returns the files that match any pattern, with their content.
func (h *Host) Glob(patterns ...string) []File {
	h.t.Helper()
	var files []File
	h.call("Glob", patterns, &files)
	return files
}

// WriteFile writes a file, making its directory if need be. The end of the scene puts back what was there.
// The mode applies to a new file only.
func (h *Host) WriteFile(name, content string, mode fs.FileMode) {
	h.t.Helper()
	restore := remove(name)
	if old := h.Glob(name); len(old) > 0 {
		restore = write(name, old[0].Data)
	}
	h.scene.Defer(func() { h.edit(restore) })
	h.edit(mkdir(path.Dir(name)), wire.Edit{Verb: wire.Write, Path: name, Data: []byte(content), Mode: uint32(mode)})
}

// RemoveFile removes a file, if it is there.
func (h *Host) RemoveFile(name string) {
	h.t.Helper()
	h.edit(remove(name))
}

// Install puts a binary from [Build] or [BuildTest] on the guest's PATH.
func (h *Host) Install(name string, binary []byte) {
	h.t.Helper()
	h.WriteFile("/usr/local/bin/"+name, string(binary), 0o755)
}

// Journal returns the journal since the scene began. The arguments are journalctl's.
func (h *Host) Journal(args ...string) string {
	h.t.Helper()
	h.Must("journalctl", "--sync")
	return h.Must(append([]string{"journalctl", "--quiet", "--all", "--cursor=" + h.cursor}, args...)...)
}

func (h *Host) edit(edits ...wire.Edit) {
	h.t.Helper()
	h.call("Edit", wire.Edits{List: edits}, nil)
}

func mkdir(name string) wire.Edit  { return wire.Edit{Verb: wire.Mkdir, Path: name} }
func remove(name string) wire.Edit { return wire.Edit{Verb: wire.Remove, Path: name} }

func write(name string, value any) wire.Edit {
	return wire.Edit{Verb: wire.Write, Path: name, Data: fmt.Append(nil, value), Mode: 0o644}
}

func symlink(name, to string) wire.Edit {
	return wire.Edit{Verb: wire.Symlink, Path: name, Data: []byte(to)}
}
