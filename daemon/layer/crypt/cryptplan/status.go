package cryptplan

import (
	"cmp"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/volume"
)

// Verdict returns nil once a request's passphrase has opened the disk.
func (s *State) Verdict(r Request) error {
	switch {
	case r.Answered:
		return r.Err
	case s.isKnownToOpen(r):
		return nil
	case s.Steps.Running(subjectOf(r), Rotate):
		return layer.NotYet(volume.Errorf(volume.Timeout, "the change of passphrase has not ended; it goes on, and a repeated call waits for it"))
	}
	why := cmp.Or(s.Device().Problem, "cryptsetup has not ended")
	return layer.NotYet(volume.Errorf(volume.Timeout, "could not %s in time: %s", s.opFor(r), why))
}

// whyUnusable is for an encrypted volume whose LUN works.
func (s *State) whyUnusable() (volume.Health, string) {
	unlockErr, closeErr := s.Steps.Last(forNobody, Unlock).Err, s.Steps.Last(forNobody, Close).Err
	hasPassphrase := s.File() != "" || s.Memory.Passphrase != "" || len(s.Requests) > 0
	switch {
	case s.isOpen():
		return volume.Down, "someone has suspended the decrypted device; I/O waits for cryptsetup luksResume"
	case closeErr != nil:
		return volume.HealthFailed, "the disk under the decrypted device has gone; " + Close.Failed(closeErr)
	case unlockErr != nil:
		return volume.HealthFailed, Unlock.Failed(unlockErr)
	case !hasPassphrase:
		return volume.HealthFailed, "the disk is locked; repeat the attach with its passphrase"
	}
	return volume.Down, "unlocking the disk"
}

// Describe adds the layer's health to a status.
func (s *State) Describe(status *volume.Status) {
	if !s.On() || s.Intent.Goal != layer.Up || !s.Below.Usable() {
		return
	}
	if !s.Device().Usable() {
		health, reason := s.whyUnusable()
		layer.Worsen(status, health, reason)
		return
	}
	degrade := func(consequence string, err error) {
		if err != nil {
			layer.Worsen(status, volume.Degraded, consequence+": "+err.Error())
		}
	}
	degrade("the decrypted device cannot grow", s.Steps.Last(forNobody, Grow).Err)
	degrade("its passphrase_file would not open it at boot", s.Steps.Last(forNobody, Test).Err)
	if s.isRemoving() && !s.Steps.AnyRunning(Rotate) {
		layer.Worsen(status, volume.Degraded, "its old passphrase may still open it; repeat the update that changed it")
	}
}
