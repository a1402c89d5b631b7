package crypt

import (
	"context"
	"errors"

	"github.com/google/uuid"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer/crypt/cryptplan"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// unlock writes a header if the disk needs and may get one, and makes the decrypted device.
func (j job) unlock(ctx context.Context, passphrase volume.Secret) error {
	history := j.state.Record.LUKS
	header, err := j.host.Encryption.ReadHeader(ctx, j.device)
	switch {
	case err != nil:
	case header == nil || cryptplan.IsUnfinished(*header, history):
		header, err = j.format(ctx, header, passphrase)
	default:
		err = cryptplan.CheckHeader(*header, history)
	}
	if err != nil {
		return err
	}
	seen := history
	seen.UUID, seen.Version, seen.DataOffset, seen.Formatting = header.UUID, header.Version, header.DataOffset, false
	if seen != history {
		err = j.env.Recorder.SaveFromStep(ctx, func(r *records.Record) { r.LUKS = seen })
		if err != nil {
			return err
		}
	}
	err = j.host.Encryption.Unlock(ctx, j.env.Name, j.device, passphrase, j.state.Below.ReadOnly)
	if err == nil {
		j.env.Log.Info("unlocked", "luks_uuid", header.UUID)
	}
	return err
}

// format returns the new header. unfinished is the one that an earlier try has left, or nil.
func (j job) format(ctx context.Context, unfinished *host.LUKSHeader, passphrase volume.Secret) (*host.LUKSHeader, error) {
	id := uuid.NewString()
	if unfinished != nil {
		id = unfinished.UUID // with a new UUID in the record, a crash now would make the header on the disk look foreign
	}
	hasBegun := false
	err := j.host.Encryption.WriteHeader(ctx, j.device, id, passphrase, func() error {
		err := j.beginFormat(ctx, id)
		hasBegun = err == nil
		return err
	})
	if err != nil && hasBegun {
		err = errors.Join(err, j.forgetFormat(ctx))
	}
	if err != nil {
		return nil, err
	}
	header, err := j.host.Encryption.ReadHeader(ctx, j.device)
	if err == nil && (header == nil || header.UUID != id) {
		return nil, volume.Errorf(volume.Conflict, "the new LUKS header is not on the disk; another host may be writing to it")
	}
	return header, err
}

// beginFormat judges the disk as it is now, and records the format.
func (j job) beginFormat(ctx context.Context, id string) error {
	err := j.checkMayFormat(ctx)
	if err == nil {
		err = j.below.ConfirmIdentity(ctx)
	}
	if err != nil {
		return err
	}
	j.env.Log.Info("writing a LUKS header", "luks_uuid", id)
	// From here on the record must outlive a failure: it is the only proof of whose work this is.
	return j.env.Recorder.SaveFromStep(ctx, func(r *records.Record) {
		r.LUKS, r.Established = records.LUKS{UUID: id, Version: 2, Formatting: true}, true
	})
}

func (j job) checkMayFormat(ctx context.Context) error {
	header, err := j.host.Encryption.ReadHeader(ctx, j.device)
	switch {
	case err != nil:
		return err
	case header != nil && cryptplan.IsUnfinished(*header, j.state.Record.LUKS):
		return j.state.CheckMayWrite(j.request.Format)
	case header != nil:
		return volume.Errorf(volume.Conflict, "another host has just given the disk a LUKS header; repeat the attach")
	}
	content, err := j.host.Mounter.Inspect(ctx, j.device)
	if err != nil {
		return err
	}
	return j.state.CheckMayFormat(content, j.request.Format)
}

// forgetFormat clears Formatting after a cryptsetup that wrote nothing, or later data could be mistaken for lund's unfinished work.
func (j job) forgetFormat(ctx context.Context) error {
	content, err := j.host.Mounter.Inspect(ctx, j.device)
	if err != nil || !content.Blank {
		return nil //nolint:nilerr // then the record stands
	}
	return j.env.Recorder.SaveFromStep(ctx, func(r *records.Record) {
		r.LUKS, r.Established = records.LUKS{}, j.state.Record.Established || r.Phase == records.Attached
	})
}
