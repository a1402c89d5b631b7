package crypt

import (
	"context"
	"fmt"

	"github.com/lund-storage/lund/daemon/layer/crypt/cryptplan"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

var errOldPassphraseUnknown = volume.Errorf(volume.WrongPassphrase,
	"lund does not have the old passphrase; give old_passphrase as well")

// rotate adds the new passphrase, tests it, points the record at its file, and only then removes the old one.
// So the file that the record names opens the disk at every moment.
func (j job) rotate(ctx context.Context, passphrase volume.Secret) error {
	err := j.checkHeaderIsWritable(ctx)
	if err != nil {
		return err
	}
	if j.state.Record.LUKS.Retiring {
		return j.resumeRotation(ctx, passphrase)
	}
	old := j.oldPassphrase(j.state.File(), passphrase)
	err = j.addKeyslot(ctx, old.Text, passphrase)
	isRepeat := old.Text == ""
	if err != nil || isRepeat {
		return err
	}
	err = j.env.Recorder.SaveFromStep(ctx, func(r *records.Record) {
		r.SetPassphraseFile(j.request.Passphrase.File)
		r.LUKS.Retiring, r.LUKS.RetiredFile = true, old.File
	})
	if err != nil {
		return err
	}
	return j.retire(ctx, old.Text, passphrase)
}

// resumeRotation finishes one that has added its passphrase. Another may not begin before, or one of the two old passphrases would be forgotten.
func (j job) resumeRotation(ctx context.Context, passphrase volume.Secret) error {
	_, err := j.host.Encryption.Keyslot(ctx, j.device, passphrase)
	if volume.KindOf(err) == volume.WrongPassphrase {
		return volume.Errorf(volume.Conflict, "an earlier change of its passphrase has not ended; repeat that one first")
	}
	if err != nil {
		return err
	}
	old := j.oldPassphrase(j.state.Record.LUKS.RetiredFile, passphrase)
	if old.Text == "" {
		return errOldPassphraseUnknown
	}
	return j.retire(ctx, old.Text, passphrase)
}

// oldPassphrase tries the caller's, then the file's, then the one that lund remembers, and returns the first that differs from the new one.
// It is empty if there is none. The file may have gone, or have been overwritten with the new passphrase.
func (j job) oldPassphrase(file string, passphrase volume.Secret) volume.Passphrase {
	var inFile volume.Secret
	if file != "" {
		inFile, _ = j.host.Encryption.ReadPassphrase(file)
	}
	for _, old := range []volume.Secret{j.request.Rotation.Old, inFile, j.state.Memory.Passphrase} {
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

func (j job) retire(ctx context.Context, old, remaining volume.Secret) error {
	err := j.removeKeyslots(ctx, old, remaining)
	if err != nil {
		return fmt.Errorf("the new passphrase opens the disk, but the old one may too: %w", err)
	}
	j.env.Log.Info("changed the passphrase")
	return j.env.Recorder.SaveFromStep(ctx, func(r *records.Record) { r.LUKS.Retiring, r.LUKS.RetiredFile = false, "" })
}

func (j job) checkHeaderIsWritable(ctx context.Context) error {
	if j.state.Below.ReadOnly {
		return volume.Errorf(volume.Conflict, "the passphrase of a read-only volume cannot change")
	}
	header, err := j.host.Encryption.ReadHeader(ctx, j.device)
	switch {
	case err != nil:
		return err
	case header == nil:
		return volume.Errorf(volume.WrongDisk, "the disk no longer has a LUKS header")
	}
	err = cryptplan.CheckHeader(*header, j.state.Record.LUKS)
	if err != nil {
		return err
	}
	return j.below.ConfirmIdentity(ctx)
}

// addKeyslot does nothing if the passphrase opens the disk already, as after an earlier try.
func (j job) addKeyslot(ctx context.Context, old, passphrase volume.Secret) error {
	_, err := j.host.Encryption.Keyslot(ctx, j.device, passphrase)
	if volume.KindOf(err) != volume.WrongPassphrase {
		return err
	}
	if old == "" {
		return errOldPassphraseUnknown
	}
	err = j.host.Encryption.AddKeyslot(ctx, j.device, old, passphrase)
	switch {
	case volume.KindOf(err) == volume.WrongPassphrase && j.request.Rotation.Old == "":
		return errOldPassphraseUnknown
	case volume.KindOf(err) == volume.WrongPassphrase:
		return volume.Errorf(volume.WrongPassphrase, "old_passphrase opens none of the disk's keyslots")
	case err != nil:
		return err
	}
	_, err = j.host.Encryption.Keyslot(ctx, j.device, passphrase)
	return err
}

// maxKeyslots is how many a LUKS2 header can have.
const maxKeyslots = 32

// removeKeyslots goes on until the old passphrase opens none, since someone may have added it twice.
func (j job) removeKeyslots(ctx context.Context, old, remaining volume.Secret) error {
	for range maxKeyslots {
		keyslot, err := j.host.Encryption.Keyslot(ctx, j.device, old)
		if volume.KindOf(err) == volume.WrongPassphrase {
			return nil
		}
		if err == nil {
			err = j.host.Encryption.RemoveKeyslot(ctx, j.device, keyslot, remaining)
		}
		if err != nil {
			return err
		}
	}
	return volume.Errorf(volume.Failed, "its keyslots keep coming back")
}
