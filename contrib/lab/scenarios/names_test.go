//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestTargetNamesOfEveryKind(t *testing.T) {
	s, u := begin(t)
	var targets []*lab.Target
	var volumes []volume
	for i, name := range []string{"iqn.2026-01.org.example:vol1", "iqn.2026-01.org.example:vol10", "eui.02004567a425678d", "naa.52004567ba64678d", "iqn.example:dateless"} {
		targets = append(targets, s.NewTarget(lab.TargetSpec{IQN: name, Portals: []string{lab.Portal1}}))
		volumes = append(volumes, volumeOf(fmt.Sprint("v", i), targets[i], 0))
	}
	u.atOnce(volumes, func(v volume) []string { return v.attachCommand() })

	targets[0].Map(1, s.NewDisk(lab.DiskSpec{}))
	shouted := volume{"shouted", strings.ToUpper(targets[0].IQN), targets[0].Portals, 1}
	u.attach(shouted)
	equal(t, "sessions for two spellings", targets[0].SessionCount(), 1)
	u.detach("shouted")

	// The first name is a prefix of the second, which must outlive it.
	for i, v := range volumes {
		u.proveAndDetach(v, targets[i])
	}
}

func TestDiscoveredPortalThatIsUnreachableOnlyDegrades(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0).via("array.example")
	hosts := u.ReadFile("/etc/hosts")
	u.WriteFile("/etc/hosts", hosts+"192.0.2.17 array.example\n", 0o644)
	u.Link(3).Down()

	u.attach(db, "--discover")

	u.waitFor("db", "degraded 2/3")
	equal(t, "sessions, with the name and its address as one", u.sessionPortals(target.IQN), []string{lab.Portal1, lab.Portal2})
	u.WriteFile("/etc/hosts", hosts, 0o644)
	u.proveAndDetach(db, target)
}
