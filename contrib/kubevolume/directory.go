package kubevolume

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

// Resolve follows the symbolic links above a directory: lund refuses them, and /var/lib/kubelet
// is often one. The directory itself is not looked at, since its filesystem may hang or be dead.
func Resolve(directory string) (string, error) {
	directory = volume.TidyDirectory(directory)
	if err := volume.CheckDirectory(directory); err != nil {
		return "", invalid("%v", err)
	}
	parent, err := filepath.EvalSymlinks(filepath.Dir(directory))
	if errors.Is(err, fs.ErrNotExist) && directory != "/" { // lund may still have a record of it
		parent, err = Resolve(filepath.Dir(directory))
	}
	if err != nil {
		return "", &client.Error{Kind: client.Failed, Message: "cannot resolve the directory: " + err.Error()}
	}
	return filepath.Join(parent, filepath.Base(directory)), nil
}
