package filesystems

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lund-storage/lund/daemon/volume"
)

func TestOnlyFeaturesThatMkfsKnowsAreTurnedOff(t *testing.T) {
	for usage, want := range map[string]string{
		"[-i maxpct=n,sparse=0|1]":                      "",
		"[-i sparse=0|1,nrext64=0|1]":                   "-i nrext64=0",
		"[-i nrext64=0|1,exchange=0|1] [-n parent=0|1]": "-i nrext64=0 -i exchange=0 -n parent=0",
	} {
		got := strings.Join(withoutNewerXFSFeatures(usage), " ")
		if got != want {
			t.Errorf("%s gives %q", usage, got)
		}
	}
}

func TestAFilesystemThatIsTooNewToCheckMustBeClean(t *testing.T) {
	for state, want := range map[byte]volume.Kind{ext4StateClean: "", ext4StateClean | ext4StateErrors: volume.Unsupported, 0: volume.Unsupported} {
		image, path := make([]byte, 4096), filepath.Join(t.TempDir(), "disk")
		image[ext4SuperblockOffset+ext4State] = state
		err := os.WriteFile(path, image, 0o600)
		if err == nil {
			err = checkWithoutFsck(path)
		}
		if volume.KindOf(err) != want {
			t.Errorf("state %d gives %v", state, err)
		}
	}
}
