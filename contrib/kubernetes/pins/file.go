package pins

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/dbus/client"
)

// entry is a pin on the node.
type entry struct {
	WWID   string    `json:"wwid"`
	Volume types.UID `json:"volume_uid,omitempty"` // of the PersistentVolume; unknown without credentials
}

type file string

// fileFor goes by the target and LUN too. Without credentials, only they show that a handle has been given to a new volume.
func fileFor(dir, handle string, disk client.Disk) file {
	key := fmt.Appendf(nil, "%q %q %d", handle, strings.ToLower(disk.Target), disk.LUN)
	return file(filepath.Join(dir, fmt.Sprintf("%x.json", sha256.Sum256(key))))
}

func (f file) read() (e entry, _ error) {
	data, err := os.ReadFile(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return e, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &e)
	}
	if err != nil {
		return e, fmt.Errorf("cannot read from %s which disk the volume is: %w", f, err)
	}
	return e, nil
}

func (f file) write(e entry) error {
	data, err := json.Marshal(e)
	if err == nil {
		err = records.WriteDurably(string(f), append(data, '\n'))
	}
	if err != nil {
		return fmt.Errorf("cannot save which disk the volume is: %w", err)
	}
	return nil
}
