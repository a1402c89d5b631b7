// Package layer is the contract between a volume's stack and its layers.
//
// A layer makes one part of a volume, such as its mounts, agree with the record. It sees only the
// Device below it. Its package reads and changes the host, and a package below it decides what to
// do, as a pure function of a State.
package layer

import (
	"context"
	"log/slog"

	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Layer is one level of a volume. The stack calls its methods from one goroutine, in this order.
type Layer interface {
	// Collect takes in the results of the steps that have ended, and reports whether the host has to be read again.
	Collect() (news bool)
	// Wake does what the reasons for a pass ask, and reports the same.
	Wake(reason Reason) (news bool)
	// Observe reads the host. It changes nothing there, and goes on past what it cannot read.
	Observe(in Input) error
	// Assess builds the layer's state from the last observation, and returns what the layer above gets.
	Assess(in Input, below Verifier) (Device, Verifier)
	// Learn saves in the record what has to be there before the next step. It stops at the first change.
	Learn() error
	// Topics lists the events that could change the layer's state.
	Topics() []Topic
	// Progress says what is left to do in a stage of a teardown or a handover.
	Progress(stage Stage) Progress
	// Act starts the steps of a stage.
	Act(stage Stage)
	// Describe adds the layer's part to a status.
	Describe(status *volume.Status)
}

// Stage is the kind of work that a layer is told to do.
type Stage int

// The stages. A teardown goes through Unblock, Remove and Tidy.
const (
	// Build makes and repairs what the record asks for.
	Build Stage = iota
	// Wait is for a layer whose turn has not come. It only keeps what it has safe.
	Wait
	// Unobserved is Wait for a layer whose observation has failed.
	Unobserved
	// Unblock ends whatever holds I/O back, since the layers above could not be removed otherwise.
	Unblock
	// Remove takes away what the layer has made. The layers take turns, from the top.
	Remove
	// Tidy removes the rest, once no device is left and the teardown can no longer be called off.
	Tidy
	// HandOver leaves a volume in the best state for doing without lund.
	HandOver
)

// Progress is how far a stage has come.
type Progress struct {
	Done  bool
	Doing []string // for a person
	// Refusal is set if a step has failed in a way that trying again at once would not change.
	Refusal reconcile.Failure
	// Intact says that the refusal came before anything was removed.
	Intact bool
}

// Verifier checks a Device against the host and the array, just before a step relies on it.
type Verifier interface {
	// StillExists reports whether the device's name has not passed to another device.
	StillExists() bool
	// ConfirmIdentity asks the target whether the device still leads to the volume's LUN.
	ConfirmIdentity(ctx context.Context) error
}

// Recorder is a volume's record. A change to it restarts the pass.
type Recorder interface {
	// Record returns the record as it is now. The caller must not change its lists.
	Record() records.Record
	// Save changes the record on disk, and in memory only if that has worked.
	Save(edit func(*records.Record)) error
	// SaveOrKeep is Save for a change that has to take effect even if it cannot be stored.
	SaveOrKeep(edit func(*records.Record)) error
	// SaveFromStep is Save for a step that cannot go on without it. Only this method may be called from a step.
	SaveFromStep(ctx context.Context, edit func(*records.Record)) error
}

// Env is what the stack gives each of its layers.
type Env struct {
	Name     string
	Resumed  bool // an earlier process began this attachment
	Recorder Recorder
	Steps    *reconcile.Group
	Clock    Clock
	Log      *slog.Logger
	Metrics  volume.Metrics
	// Go starts a goroutine that lund waits for when it stops.
	Go func(func())
	// Ctx ends when lund stops. It is for work that must outlast its step.
	Ctx context.Context //nolint:containedctx // as long as the process
}
