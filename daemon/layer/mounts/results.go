package mounts

import (
	"context"
	"errors"
	"slices"

	"github.com/lund-storage/lund/daemon/layer/mounts/mountplan"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

type outcome = reconcile.Outcome[mountplan.Args, result]

// Collect implements layer.Layer.
func (l *Layer) Collect() (news bool) {
	for _, o := range l.steps.Collect() {
		news = true
		switch {
		case o.Step.Key.Op == mountplan.Remount:
			l.noteRemount(o)
		case o.Step.Key.Op == mountplan.CheckMark:
			l.memory.MarkChecked = l.memory.MarkChecked || o.Result.settled
		case o.Step.Key.Op == mountplan.TrimFS:
			l.noteTrim(o)
		case o.Err == nil:
			l.noteSuccess(o)
		}
	}
	return news
}

func (l *Layer) noteSuccess(o outcome) {
	switch o.Step.Key.Op {
	case mountplan.MakeMount:
		l.memory.Check, l.memory.MarkChecked = mountplan.ThoroughCheck, false
		if o.Step.Args.Mount.WasMounted && l.state.Record.Phase == records.Attached {
			l.env.Metrics.Repaired(volume.MountPart)
		}
	case mountplan.CheckFS:
		l.memory.Failure = o.Result.failure
		// A greater need may have come meanwhile.
		if l.memory.Check == o.Result.before.Check && l.memory.Outages == o.Result.before.Outages {
			l.memory.Check = mountplan.NoCheck
		}
	case mountplan.GrowFS:
		l.env.Log.Info("the filesystem fills the device", "size", o.Result.size)
		if l.env.Recorder.Record().LUN.Size == o.Result.size {
			_ = l.env.Recorder.Save(func(r *records.Record) { r.Filesystem.Grow, r.Filesystem.FittedTo = false, o.Result.size }) // or else it is grown again
		}
	case mountplan.StopUsers:
		if l.memory.Recovery.Stage == mountplan.StoppingUsers {
			l.memory.Recovery.Stage = mountplan.Unmounting
		}
	case mountplan.StartUsers:
		l.memory.OutagesMended = min(o.Result.before.Outages, l.memory.Outages) // an unmount meanwhile resets the count
	case mountplan.ClearImmutable:
		isDone := func(directory string) bool { return directory == o.Step.Key.Subject }
		l.memory.Unclaimed = slices.DeleteFunc(slices.Clone(l.memory.Unclaimed), isDone)
	case mountplan.Tidy:
		l.memory.Tidied = true
	}
}

func (l *Layer) noteTrim(o outcome) {
	if o.Err == nil {
		l.env.Log.Info("trimmed", "bytes", o.Result.size)
	}
	// A trim that was stopped may end after the next caller has come.
	if l.memory.Trim.Asked && !errors.Is(o.Err, context.Canceled) {
		l.memory.Trim = mountplan.Trim{Asked: true, Done: true, Bytes: o.Result.size, Err: o.Err}
	}
}

// noteRemount saves the options that are now in force, also if their caller has gone.
func (l *Layer) noteRemount(o outcome) {
	err, entry := o.Err, o.Step.Args.Mount.Record
	given := o.Step.Args.Request.Mount.Options
	if err == nil && !volume.SameSet(volume.OverrideOptions(entry.Options, given), entry.Options) {
		err = l.edit(entry.Directory, func(m *records.Mount) { m.Options = volume.OverrideOptions(m.Options, given) })
	}
	for _, r := range l.requests {
		if r.ID == o.Step.Args.Request.ID {
			r.Remounted, r.RemountErr = true, err
		}
	}
}
