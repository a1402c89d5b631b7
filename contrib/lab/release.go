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

// Suite returns the release's code name, such as "trixie".
func (r Release) Suite() string { return suites[r] }

// ChosenRelease returns the release that $LUND_LAB_DEBIAN names, or else the newest.
func ChosenRelease() (Release, error) {
	release := cmp.Or(Release(os.Getenv("LUND_LAB_DEBIAN")), Debian13)
	if release.Suite() == "" {
		return "", fmt.Errorf("LUND_LAB_DEBIAN is %q: it must be %s or %s", release, Debian12, Debian13)
	}
	return release, nil
}

// Release returns the release that the scene's guests run.
func (s *Scene) Release() Release { return s.lab.release }

// ISCSIDatabase returns the directory in which open-iscsi keeps its nodes, ifaces and discovery records.
// Its configuration files are in /etc/iscsi on every release.
func (h *Host) ISCSIDatabase() string {
	if h.scene.Release() == Debian12 {
		return "/etc/iscsi"
	}
	return "/var/lib/iscsi"
}
