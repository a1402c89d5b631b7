package main

import (
	"bytes"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/lund-storage/lund/contrib/lab/wire"
)

type process struct {
	pid            int
	stdout, stderr buffer

	done chan struct{} // closed once the fields below are set
	code int
	took time.Duration
}

// Start starts a command in a process group of its own.
func (a *Agent) Start(c wire.Command, id *wire.ID) error {
	p := &process{done: make(chan struct{})}
	cmd := exec.Command(c.Args[0], c.Args[1:]...)
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	if len(c.Stdin) > 0 {
		cmd.Stdin = bytes.NewReader(c.Stdin)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if c.UID != 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: c.UID, Gid: c.UID}
	}
	// A child left in the background may hold the pipes for ever.
	cmd.WaitDelay = 5 * time.Second

	began := time.Now()
	if err := cmd.Start(); err != nil {
		return err
	}
	p.pid = cmd.Process.Pid
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // the exit code says it all
		p.took, p.code = time.Since(began), cmd.ProcessState.ExitCode()
		if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			p.code = 128 + int(status.Signal())
		}
	}()
	*id = a.processes.add(p)
	return nil
}

// Wait returns a process's output once it has ended.
func (a *Agent) Wait(id wire.ID, out *wire.Output) error {
	p, err := a.processes.get(id)
	if err != nil {
		return err
	}
	<-p.done
	return a.Peek(id, out)
}

// Peek returns a process's output so far.
func (a *Agent) Peek(id wire.ID, out *wire.Output) error {
	p, err := a.processes.get(id)
	if err != nil {
		return err
	}
	if p.exited() {
		out.Exited, out.Code, out.Took = true, p.code, p.took
	}
	out.Stdout, out.Stderr = p.stdout.String(), p.stderr.String()
	return nil
}

// Signal signals a process group, unless its leader has ended and the id may have been reused.
func (a *Agent) Signal(s wire.Signal, _ *wire.None) error {
	p, err := a.processes.get(s.ID)
	if err != nil || p.exited() {
		return err
	}
	_ = syscall.Kill(-p.pid, syscall.Signal(s.Number)) // it may have ended just now
	return nil
}

func (p *process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// buffer may be read while it is written.
type buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
