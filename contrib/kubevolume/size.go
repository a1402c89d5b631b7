package kubevolume

import "github.com/lund-storage/lund/dbus/client"

// luksHeaderSize is the part of an encrypted LUN that its device lacks.
const luksHeaderSize = 16 << 20

// ClaimSize returns the size to compare with a claim's, which is that of the LUN, from the size of the volume's device.
func ClaimSize(v client.Volume, deviceSize uint64) uint64 {
	if v.Encrypted {
		return deviceSize + luksHeaderSize
	}
	return deviceSize
}
