// Package program runs the tools that lund leaves its work on disks to, such as mkfs, cryptsetup and LVM.
package program

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"

	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// Command is one run of a program.
type Command struct {
	Name    string
	Package string // that it comes with
	Args    []string
	// Secrets reach the program through pipes, whose paths SecretPath gives.
	Secrets []volume.Secret
	// MayBeKilled is for a program that writes nothing. Any other runs to its end whatever becomes of its context.
	MayBeKilled bool
}

// SecretPath is where a program finds one of its command's secrets.
func SecretPath(index int) string {
	const firstDescriptor = 3
	return "/proc/self/fd/" + strconv.Itoa(firstDescriptor+index)
}

// Error is the failure of a program that has run.
type Error struct {
	Program string
	Status  int    // -1 if a signal ended it
	Output  string // standard output, and then standard error
}

func (e *Error) Error() string {
	const last = 180 // the cause comes at the end
	status := fmt.Sprint("exit status ", e.Status)
	if e.Status < 0 {
		status = "killed"
	}
	return fmt.Sprintf("%s failed (%s): %s", e.Program, status, sysfs.Tidy(e.Output[max(0, len(e.Output)-last):]))
}

// StatusOf returns the exit status of a program that has failed, and 0 for any other error.
func StatusOf(err error) int {
	failure, hasRun := errors.AsType[*Error](err)
	if !hasRun {
		return 0
	}
	return failure.Status
}

// Run returns the program's standard output.
func (c Command) Run(ctx context.Context) (string, error) {
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	if !c.MayBeKilled {
		ctx = context.WithoutCancel(ctx)
	}
	cmd := exec.CommandContext(ctx, c.Name, c.Args...)
	cmd.Env = []string{"LC_ALL=C", "PATH=" + os.Getenv("PATH")}
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	for _, secret := range c.Secrets {
		pipe, err := pipeOf(secret)
		if err != nil {
			return "", err
		}
		defer pipe.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, pipe)
	}
	err := cmd.Start()
	if err == nil {
		// A large fsck or key derivation must not have lund's shelter from the OOM killer. If this fails, it has ended.
		_ = sysfs.Write("0", "/proc", strconv.Itoa(cmd.Process.Pid), "oom_score_adj")
		err = wait(ctx, cmd)
	}
	exit, hasRun := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil:
		return stdout.String(), nil
	case errors.Is(err, exec.ErrNotFound):
		return "", volume.Errorf(volume.HostNotReady, "cannot find %s; install %s", c.Name, c.Package)
	case !hasRun || ctx.Err() != nil:
		return "", fmt.Errorf("cannot run %s: %w", c.Name, cmp.Or(ctx.Err(), err))
	}
	return "", &Error{Program: c.Name, Status: exit.ExitCode(), Output: stdout.String() + stderr.String()}
}

// wait does not wait for a killed program to end, which one that is waiting for a disk does not do.
func wait(ctx context.Context, cmd *exec.Cmd) error {
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// pipeOf relies on a secret being far smaller than a pipe's buffer.
func pipeOf(secret volume.Secret) (*os.File, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer writer.Close()
	_, err = writer.WriteString(string(secret))
	if err != nil {
		return nil, errors.Join(err, reader.Close())
	}
	return reader, nil
}
