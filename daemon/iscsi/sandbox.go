package iscsi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/volume"
)

// outcome is how a run of iscsiadm ended.
type outcome struct {
	code           int
	stdout, stderr string
}

// sandbox runs iscsiadm in a mount namespace where memory covers its database and its lock.
// So secrets are in no argument and on no disk, the administrator's records cannot collide
// with lund's, and a killed iscsiadm leaves no lock behind.
type sandbox struct {
	roots    []string
	lockDir  string
	sessions string // sysfs's directory of them
}

// view is what one run of iscsiadm gets to see.
type view struct {
	files   map[string]string // its database
	session int               // the only one; 0 for none
}

func (s sandbox) run(ctx context.Context, sees view, args ...string) (result outcome, err error) {
	program, err := exec.LookPath("iscsiadm")
	if err != nil {
		return outcome{}, volume.Errorf(volume.HostNotReady, "cannot find iscsiadm; install open-iscsi")
	}
	onDoomedThread(func() {
		err = s.enter(sees.files)
		if err != nil {
			err = volume.Errorf(volume.HostNotReady, "cannot give iscsiadm a private database: %w", err)
			return
		}
		s.showOnly(sees.session)
		result, err = execute(ctx, program, args)
	})
	return result, err
}

// onDoomedThread runs f on a thread that ends with it, so that f may change the thread.
func onDoomedThread(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			f()
			return
		}
		// The main thread never ends, and /proc/self shows its mounts. While this goroutine
		// holds it, the next one must get another.
		defer runtime.UnlockOSThread()
		onDoomedThread(f)
	}()
	<-done
}

func (s sandbox) enter(files map[string]string) error {
	if err := os.MkdirAll(s.lockDir, 0o700); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_FS); err != nil {
		return fmt.Errorf("cannot make a mount namespace: %w", err)
	}
	// Not private: the host's unmounts must reach this copy, or it would keep volumes busy.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("cannot keep mounts from the host: %w", err)
	}
	if err := cover(s.lockDir, nil); err != nil {
		return err
	}
	for n, root := range s.roots {
		if _, err := os.Stat(root); n > 0 && os.IsNotExist(err) {
			continue
		}
		if err := cover(root, files); err != nil {
			return err
		}
	}
	return nil
}

// showOnly hides the other sessions, of each of which iscsiadm (2.1.8) would read dozens of attributes.
// iscsid makes sure by itself that a login is no duplicate.
func (s sandbox) showOnly(session int) {
	path := filepath.Join(s.sessions, fmt.Sprint("session", session))
	target, _ := os.Readlink(path)
	if cover(s.sessions, nil) == nil && target != "" && os.Symlink(target, path) != nil {
		_ = unix.Unmount(s.sessions, 0) // it only saves time
	}
}

func cover(dir string, files map[string]string) error {
	if err := unix.Mount("lund", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0700,size=4m"); err != nil {
		return fmt.Errorf("cannot mount over %s: %w", dir, err)
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			return err
		}
	}
	return nil
}

func execute(ctx context.Context, program string, args []string) (outcome, error) {
	var stdout, stderr capped
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = []string{"LC_ALL=C", "PATH=" + os.Getenv("PATH")}
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = time.Second
	err := cmd.Run()
	var exit *exec.ExitError
	switch {
	case err == nil, errors.As(err, &exit) && exit.Exited():
		if stdout.overflowed {
			return outcome{}, errors.New("iscsiadm printed more than any honest target could cause")
		}
		return outcome{cmd.ProcessState.ExitCode(), stdout.kept.String(), stderr.kept.String()}, nil
	case ctx.Err() != nil:
		return outcome{}, ctx.Err()
	}
	return outcome{}, fmt.Errorf("cannot run iscsiadm: %w", err)
}

// capped keeps a target's endless answer from filling memory.
type capped struct {
	kept       bytes.Buffer
	overflowed bool
}

func (c *capped) Write(p []byte) (int, error) {
	const most = 16 << 20
	c.overflowed = c.overflowed || c.kept.Len()+len(p) > most
	if !c.overflowed {
		c.kept.Write(p)
	}
	return len(p), nil
}

// perPortal bounds the iscsiadm processes that wait on one portal. There is no bound over
// all portals, since dead ones would use it up.
const perPortal = 16
