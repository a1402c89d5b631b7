// Package cryptplan decides what the encryption layer does: when to write a LUKS header, and when to unlock,
// re-key, grow and close the decrypted device. Everything here is a pure function of a State.
package cryptplan

import (
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// largestSector is LUKS's. A decrypted device has whole sectors, so it may fall short of the LUN by less than one.
const largestSector = 4096

// State is everything that planning may know about one volume's encryption at one moment.
type State struct {
	Record   records.Record
	Settings volume.Settings
	Intent   layer.Intent
	Below    layer.Device
	Mapping  *host.Mapping
	Requests []Request
	Memory   Memory
	Steps    reconcile.History
}

// Memory is what the layer has learned that the host cannot be asked for.
type Memory struct {
	// Passphrase is the last one that has opened the disk. It is lost when lund stops.
	Passphrase volume.Secret
	// Own is the volume's passphrase, which a rotation replaces. A caller may have had another tested, such as one for recovery.
	Own volume.Secret
	// CheckedFile is the passphrase file that needs no check. Any other may keep the volume from opening at boot.
	CheckedFile string
	// CloseTried lets a shutdown go on to the layers below, although the device is in use.
	CloseTried bool
}

// Request is a caller who waits to hear that a passphrase opens the disk.
type Request struct {
	ID         int
	Passphrase volume.Passphrase
	Format     bool             // it may write a header on a blank disk
	Rotation   *volume.Rotation // the passphrase is to take the place of another

	Answered bool
	Err      error
}

// On reports whether the volume is encrypted.
func (s *State) On() bool { return s.Record.Spec.Layers.Encryption.On }

// File is the path of the volume's passphrase file, or "".
func (s *State) File() string { return s.Record.Spec.Layers.Encryption.Passphrase.File }

// exists is false for a mapping that a forced detach has left, which no longer holds the disk.
func (s *State) exists() bool { return s.Mapping != nil && !s.Mapping.Failed }

// isOpen reports whether the decrypted device lies on the device that the volume has now.
func (s *State) isOpen() bool {
	return s.exists() && s.Mapping.On != "" && s.Mapping.On == s.Below.Name
}

func (s *State) isRemoving() bool { return s.Record.LUKS.Rotation.Stage == records.Removing }

func (s *State) mustGrow() bool {
	return s.isOpen() && s.Record.LUKS.DataOffset+s.Mapping.Size+largestSector <= s.Below.Size
}

// Device is the decrypted device. An encrypted volume never offers the one below.
func (s *State) Device() layer.Device {
	device := s.Below
	if !s.On() {
		return device
	}
	device.Name, device.MountSource, device.Instance, device.Kind = "", "", 0, host.DecryptedDevice
	device.Ready = s.Below.Ready && s.isOpen()
	if s.Mapping != nil {
		device.MountSource = s.Mapping.Device
	}
	if s.exists() {
		m := s.Mapping
		device.Name, device.Instance, device.ID = m.Device, m.Instance, m.UUID
		device.Size, device.ReadOnly = m.Size, m.ReadOnly
		device.Serving = device.Serving && !m.Suspended
		device.Growing = device.Growing || s.mustGrow()
	}
	if s.Below.Usable() && !device.Usable() {
		_, device.Problem = s.whyUnusable()
	}
	return device
}

// Topics lists the events that could change the state.
func (s *State) Topics() []layer.Topic {
	if s.Mapping == nil {
		return nil
	}
	return []layer.Topic{{Kind: host.MapChanged, WWID: s.Mapping.UUID}}
}
