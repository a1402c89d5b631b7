package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/volume"
)

// Recover mounts a volume's filesystem again if it has died, and reports whether it had.
// It returns once the services that require the volume run again.
func (e *Engine) Recover(ctx context.Context, name string, timeout time.Duration) (bool, error) {
	deadline, recovered := stack.NewDeadline(timeout), new(bool)
	err := e.ask(ctx, name, deadline, func(at *attachment) layer.Question { return at.mounts.AskRecovery(deadline.Start, recovered) })
	if err != nil || !*recovered {
		return false, volume.Cannot("recover", name, err)
	}
	ctx, cancel := context.WithTimeout(ctx, deadline.Remaining())
	defer cancel()
	err = e.host.VolumeUnits.AwaitVolumeUnit(ctx, name)
	if err != nil {
		return true, fmt.Errorf("the filesystem of %s is mounted again, but %w", volume.Quote(name), err)
	}
	return true, nil
}

// Trim returns the free space of a volume's filesystem to the array, and says how many bytes that was.
// The volumes take turns, since an array can be slow to answer other I/O meanwhile.
func (e *Engine) Trim(ctx context.Context, name string, timeout time.Duration) (uint64, error) {
	deadline, bytes := stack.NewDeadline(timeout), new(uint64)
	waiting, cancel := context.WithDeadline(ctx, deadline.End)
	defer cancel()
	endTurn, err := e.trimming.Lock(waiting, struct{}{})
	if err != nil {
		return 0, volume.Cannot("trim", name, fmt.Errorf("another volume is still being trimmed: %w", err))
	}
	defer endTurn()
	err = e.ask(ctx, name, deadline, func(at *attachment) layer.Question { return at.mounts.AskTrim(bytes) })
	if err != nil {
		return 0, volume.Cannot("trim", name, err)
	}
	return *bytes, nil
}

// ask is a call that puts one question to a layer, and waits for the answer.
func (e *Engine) ask(ctx context.Context, name string, deadline stack.Deadline, put func(*attachment) layer.Question) error {
	err := volume.CheckName(name)
	if err != nil {
		return err
	}
	var at *attachment
	var asked layer.Questions
	guard := func(w *worker) error {
		if w.at == nil || (at != nil && at.ended) {
			return errNotFound
		}
		return lunplan.CheckNotFenced(w.at.record())
	}
	begin := func(w *worker) error {
		at, asked = w.at, layer.Questions{put(w.at)}
		return nil
	}
	finish := func(_ *worker, err error) error {
		asked.Drop()
		return err
	}
	await := func(*worker) error { return asked.Answer() }
	return e.submit(ctx, name, &call{deadline: deadline, guard: guard, stages: []stage{begin, await}, finish: finish})
}
