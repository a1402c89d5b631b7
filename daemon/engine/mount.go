package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/layer/mounts/mountplan"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/volume"
)

// Mount returns once an attached volume is mounted on a directory. Repeating it joins the work.
func (e *Engine) Mount(ctx context.Context, name string, mount volume.Mount, timeout time.Duration) error {
	err := cmp.Or(volume.CheckName(name), mount.Check())
	if err != nil {
		return err
	}
	c := &mountCall{mount: mount, deadline: stack.NewDeadline(timeout)}
	err = e.submit(ctx, name, &call{deadline: c.deadline, guard: c.guard, stages: []stage{c.add, c.awaitMount}, finish: c.finish})
	return volume.Cannot("mount", name, err)
}

type mountCall struct {
	mount    volume.Mount
	deadline stack.Deadline

	at      *attachment
	request *mountplan.Request
}

func (c *mountCall) guard(w *worker) error {
	switch {
	case w.at == nil:
		return errNotFound
	case w.at.record().Phase == records.Dormant:
		return volume.Errorf(volume.NotFound, "it is dormant; attach it first")
	case !w.at.record().Phase.GoingUp() || (c.at != nil && c.at.ended):
		return stack.ErrDetaching
	}
	return lunplan.CheckNotFenced(w.at.record())
}

func (c *mountCall) add(w *worker) error {
	if c.request == nil {
		c.at, c.request = w.at, w.at.mounts.Open(c.mount, c.deadline.Start, c.deadline.End, false)
	}
	return c.at.mounts.Add(c.request)
}

func (c *mountCall) awaitMount(*worker) error { return c.at.mounts.State().MountVerdict(*c.request) }

func (c *mountCall) finish(_ *worker, err error) error {
	if c.request == nil {
		return err
	}
	defer c.at.mounts.Close(c.request)
	if err == nil || c.at.ended || !c.at.record().Phase.GoingUp() {
		return err
	}
	return errors.Join(err, c.at.mounts.Withdraw(c.request))
}
