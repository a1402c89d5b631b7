package lab

import (
	"cmp"
	"fmt"
	"os"
)

// Release is the version of Debian that the guests run.
type Release string

// The releases that the lab can build.
const (
	Debian12 Release = "12"
	Debian13 Release = "13"
)

var suites = map[Release]string{Debian12: "bookworm", Debian13: "trixie"}

func (r Release) suite() string { return suites[r] }

// chosenRelease reads $LUND_LAB_DEBIAN.
func chosenRelease() (Release, error) {
	release := cmp.Or(Release(os.Getenv("LUND_LAB_DEBIAN")), Debian13)
	if release.suite() == "" {
		return "", fmt.Errorf("LUND_LAB_DEBIAN is %q: it must be %s or %s", release, Debian12, Debian13)
	}
	return release, nil
}
