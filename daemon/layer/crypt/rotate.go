package crypt

import (
	"context"
	"fmt"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer/crypt/cryptplan"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

var errOldPassphraseUnknown = volume.Errorf(volume.WrongPassphrase,
	"lund does not have the old passphrase; give old_passphrase as well")

// noKeyslot stands for the keyslot of a passphrase that opens none.
const noKeyslot = -1

// rotate saves which keyslot is to go, adds the new passphrase, tests it, points the record at its file, and only then
// removes the old one. So the file that the record names opens the disk at every moment.
func (j job) rotate(ctx context.Context, passphrase volume.Secret) error {
	header, err := j.writableHeader(ctx)
	if err != nil {
		return err
	}
	newKeyslot, err := j.keyslotOf(ctx, passphrase)
	if err != nil {
		return err
	}
	begun := j.state.Record.LUKS.Rotation
	isAdded := newKeyslot != noKeyslot
	oldRemains := begun.Stage != "" && begun.OldKeyslot != newKeyslot && slices.Contains(header.Keyslots, begun.OldKeyslot)
	switch {
	case begun.Stage == records.Removing && !isAdded:
		// The record has room for one old keyslot, so that of the earlier change would stay on the disk.
		return volume.Errorf(volume.Conflict, "an earlier change of its passphrase has not ended; repeat that one first")
	case begun.Stage == records.Removing && !oldRemains:
		return j.endRotation(ctx)
	case begun.Stage == records.Removing:
		return j.replace(ctx, j.oldPassphrase(begun.OldFile, passphrase), passphrase, true)
	}
	old := j.oldPassphrase(j.state.File(), passphrase)
	if isAdded && !oldRemains {
		isDone, err := j.isRotated(ctx, old.Text, passphrase)
		if err != nil || isDone {
			return err
		}
	}
	return j.replace(ctx, old, passphrase, isAdded)
}

// isRotated reports whether nothing is left to remove for a passphrase that opens the disk, as in the repeat of an update.
func (j job) isRotated(ctx context.Context, old, passphrase volume.Secret) (bool, error) {
	isRepeat := j.request.Rotation.Old == "" && j.passphraseIn(j.state.File()) == passphrase
	if isRepeat {
		return true, nil
	}
	keyslot, err := j.keyslotOf(ctx, old)
	return keyslot == noKeyslot, err
}

func (j job) replace(ctx context.Context, old volume.Passphrase, passphrase volume.Secret, isAdded bool) error {
	oldKeyslot, err := j.keyslotOf(ctx, old.Text)
	switch {
	case err != nil:
		return err
	case oldKeyslot == noKeyslot && j.request.Rotation.Old == "":
		return errOldPassphraseUnknown
	case oldKeyslot == noKeyslot:
		return volume.Errorf(volume.WrongPassphrase, "old_passphrase opens none of the disk's keyslots")
	}
	rotation := records.Rotation{Stage: records.Adding, OldKeyslot: oldKeyslot, OldFile: old.File}
	if !isAdded {
		err = j.addKeyslot(ctx, rotation, old.Text, passphrase)
		if err != nil {
			return err
		}
	}
	rotation.Stage = records.Removing
	err = j.env.Recorder.SaveFromStep(ctx, func(r *records.Record) {
		r.SetPassphraseFile(j.request.Passphrase.File)
		r.LUKS.Rotation = rotation
	})
	if err != nil {
		return err
	}
	err = j.removeKeyslots(ctx, oldKeyslot, old.Text, passphrase)
	if err != nil {
		return fmt.Errorf("the new passphrase opens the disk, but the old one may too: %w", err)
	}
	return j.endRotation(ctx)
}

func (j job) endRotation(ctx context.Context) error {
	j.env.Log.Info("changed the passphrase")
	return j.env.Recorder.SaveFromStep(ctx, func(r *records.Record) { r.LUKS.Rotation = records.Rotation{} })
}

// oldPassphrase tries the caller's, then the file's, then the one that lund remembers, and returns the first that differs from the new one.
// It is empty if there is none. The file may have gone, or have been overwritten with the new passphrase.
func (j job) oldPassphrase(file string, passphrase volume.Secret) volume.Passphrase {
	inFile := j.passphraseIn(file)
	for _, old := range []volume.Secret{j.request.Rotation.Old, inFile, j.state.Memory.Own} {
		switch old {
		case "", passphrase:
		case inFile:
			return volume.Passphrase{Text: old, File: file}
		default:
			return volume.Passphrase{Text: old}
		}
	}
	return volume.Passphrase{}
}

// passphraseIn is empty for a file that cannot be read.
func (j job) passphraseIn(file string) (passphrase volume.Secret) {
	if file != "" {
		passphrase, _ = j.host.Encryption.ReadPassphrase(file)
	}
	return passphrase
}

func (j job) keyslotOf(ctx context.Context, passphrase volume.Secret) (int, error) {
	if passphrase == "" {
		return noKeyslot, nil
	}
	keyslot, err := j.host.Encryption.Keyslot(ctx, j.device, passphrase)
	if volume.KindOf(err) == volume.WrongPassphrase {
		return noKeyslot, nil
	}
	return keyslot, err
}

func (j job) writableHeader(ctx context.Context) (*host.LUKSHeader, error) {
	if j.state.Below.ReadOnly {
		return nil, volume.Errorf(volume.Conflict, "the passphrase of a read-only volume cannot change")
	}
	header, err := j.host.Encryption.ReadHeader(ctx, j.device)
	switch {
	case err != nil:
		return nil, err
	case header == nil:
		return nil, volume.Errorf(volume.WrongDisk, "the disk no longer has a LUKS header")
	}
	err = cryptplan.CheckHeader(*header, j.state.Record.LUKS)
	if err != nil {
		return nil, err
	}
	return header, j.below.ConfirmIdentity(ctx)
}

func (j job) addKeyslot(ctx context.Context, rotation records.Rotation, old, passphrase volume.Secret) error {
	err := j.env.Recorder.SaveFromStep(ctx, func(r *records.Record) { r.LUKS.Rotation = rotation })
	if err != nil {
		return err
	}
	err = j.host.Encryption.AddKeyslot(ctx, j.device, old, passphrase)
	if err != nil {
		return err
	}
	_, err = j.host.Encryption.Keyslot(ctx, j.device, passphrase)
	return err
}

// maxKeyslots is how many a LUKS2 header can have.
const maxKeyslots = 32

// removeKeyslots goes on until the old passphrase opens none, since someone may have added it twice.
func (j job) removeKeyslots(ctx context.Context, keyslot int, old, remaining volume.Secret) error {
	for range maxKeyslots {
		err := j.host.Encryption.RemoveKeyslot(ctx, j.device, keyslot, remaining)
		if err != nil {
			return err
		}
		keyslot, err = j.keyslotOf(ctx, old)
		if err != nil || keyslot == noKeyslot {
			return err
		}
	}
	return volume.Errorf(volume.Failed, "its keyslots keep coming back")
}
