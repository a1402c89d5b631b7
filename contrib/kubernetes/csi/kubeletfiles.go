package csi

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// kubelet notes a volume's driver and handle in a file, and does not sync it. If a loss of power leaves
// that file empty, kubelet never asks for the volume to be taken down, and it stays on the node for good.
const volumeData = "vol_data.json"

// besidePath is where a filesystem's staging path and each of its target paths have that file.
func besidePath(path string) string { return filepath.Join(path, "..", volumeData) }

func stagedVolumeData(staging string, isBlock bool) string {
	if isBlock { // it has only this file, and is staged at volumeDevices/staging/NAME
		return filepath.Join(staging, "../..", filepath.Base(staging), "data", volumeData)
	}
	return besidePath(staging)
}

// syncVolumeData passes over a file that does not exist, as with another caller than kubelet.
func syncVolumeData(name string) error {
	file, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = errors.Join(file.Sync(), file.Close())
	}
	if err != nil {
		return fmt.Errorf("cannot make kubelet's note of the volume durable: %w", err)
	}
	return nil
}
