package cryptplan

import (
	"slices"
	"strconv"
	"time"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/volume"
)

// The steps that need a passphrase. Their subject is the request, or forNobody.
const (
	Unlock reconcile.Op = "unlock the disk"
	Test   reconcile.Op = "test the passphrase"
	Rotate reconcile.Op = "change the passphrase"
)

// The others.
const (
	Grow  reconcile.Op = "grow the decrypted device"
	Close reconcile.Op = "close the decrypted device"
)

// forNobody is the subject of a step that no caller has asked for, as at boot.
const forNobody = ""

// Step is a step of this layer. Its argument is the request, with the ID 0 if there is none.
type Step = reconcile.Step[Request]

// Plan lists the steps of a stage, and reports whether the stage is done.
func (s *State) Plan(stage layer.Stage) (steps []Step, done bool) {
	switch {
	case !s.On():
	case stage == layer.Build:
		return s.planBuild(), false
	case stage == layer.Remove && s.exists() && !s.isSparedByShutdown():
		return []Step{s.step(Close, Request{})}, false
	case stage == layer.Remove:
		// A step that is still running could make the decrypted device after the teardown has passed.
		return nil, !s.Steps.AnyRunning(Unlock, Test, Rotate, Grow, Close)
	case stage == layer.HandOver:
		// systemd would kill cryptsetup in the middle of a header.
		return nil, !s.Steps.AnyRunning(Rotate) && !s.isFormatting()
	}
	return nil, true
}

func (s *State) isSparedByShutdown() bool {
	return s.Intent.Goal == layer.Shutdown && s.Memory.CloseTried
}

func (s *State) isFormatting() bool { return s.Record.LUKS.Formatting && s.Steps.AnyRunning(Unlock) }

func (s *State) planBuild() (steps []Step) {
	switch {
	case s.Intent.IsAboutToGo():
		return nil
	case s.exists() && !s.isOpen():
		return []Step{s.step(Close, Request{})}
	case !s.Below.Usable():
		return nil
	case s.mustGrow():
		steps = append(steps, s.step(Grow, Request{}))
	}
	for _, r := range s.Requests {
		if !r.Answered && !s.isKnownToOpen(r) {
			steps = append(steps, s.step(s.opFor(r), r))
		}
	}
	// A caller's passphrase goes first. Trying a recorded file that is wrong would delay that caller by a key derivation.
	if len(s.Requests) == 0 {
		steps = append(steps, s.planForNobody()...)
	}
	return steps
}

// isKnownToOpen spares the repeat of an attach a key derivation.
func (s *State) isKnownToOpen(r Request) bool {
	return s.isOpen() && r.Rotation == nil && r.Passphrase.Text == s.Memory.Passphrase
}

func (s *State) opFor(r Request) reconcile.Op {
	switch {
	case r.Rotation != nil:
		return Rotate
	case s.isOpen():
		return Test
	}
	return Unlock
}

func (s *State) planForNobody() []Step {
	recorded := Request{Passphrase: volume.Passphrase{File: s.File()}, Format: s.Record.Spec.Layers.Encryption.Format}
	switch {
	case !s.isOpen() && s.Memory.Passphrase != "":
		return []Step{s.step(Unlock, Request{Passphrase: volume.Passphrase{Text: s.Memory.Passphrase}})}
	case s.File() == "":
	case !s.isOpen():
		return []Step{s.step(Unlock, recorded)}
	case s.isRemoving():
		recorded.Rotation = new(volume.Rotation)
		return []Step{s.step(Rotate, recorded)}
	case s.File() != s.Memory.CheckedFile:
		return []Step{s.step(Test, recorded)}
	}
	return nil
}

func subjectOf(r Request) string {
	if r.ID == 0 {
		return forNobody
	}
	return strconv.Itoa(r.ID)
}

// step lets cryptsetup take as long as it needs, since it waits for its turn among all volumes. Callers keep their own time.
func (s *State) step(op reconcile.Op, r Request) Step {
	policy := layer.DefaultPolicy(s.Settings)
	policy.Takes = []reconcile.Lock{layer.OpensDevice}
	policy.WaitsFor = policy.Takes
	if op != Close {
		interval := s.Settings.RetryInterval * layer.RefusedFactor
		policy.Timeout = 0
		policy.Retry = func(tries int, err error) time.Duration { return layer.Pause(tries, err, interval) }
	}
	// A new file deserves a try at once.
	policy.Inputs = []uint64{layer.InputOf(r.Passphrase.File)}
	return Step{Key: reconcile.Key{Op: op, Subject: subjectOf(r)}, Policy: policy, Args: r}
}

// Progress says what is left to do in a stage.
func (s *State) Progress(stage layer.Stage) layer.Progress {
	steps, done := s.Plan(stage)
	progress := layer.ProgressOf(steps, done, s.Steps)
	last := s.Steps.Last(forNobody, Close)
	isClosing := slices.ContainsFunc(steps, func(step Step) bool { return step.Key.Op == Close })
	if isClosing && layer.Definite(last.Err) && s.Intent.Goal == layer.Down {
		progress.Refusal, progress.Intact = last, true
	}
	return progress
}
