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

// syncVolumeData makes that file durable, given the staging or target path that kubelet has sent.
// Another caller than kubelet has none.
func syncVolumeData(path string, isBlock bool) error {
	name := filepath.Join(path, "..", volumeData)
	if isBlock { // it has one file, and is staged at volumeDevices/staging/NAME
		name = filepath.Join(path, "../..", filepath.Base(path), "data", volumeData)
	}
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
