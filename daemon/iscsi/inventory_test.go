package iscsi

import (
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs/sysfstest"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestNodeRecordsOfBothShapesInBothPlaces(t *testing.T) {
	tree := sysfstest.New(t)
	tree.Put("", sysfstest.Files{
		"etc/nodes/iqn.a/192.0.2.1,3260":                               "iface.iscsi_ifacename = default\nnode.startup = automatic\n",
		"etc/nodes/README":                                             "",
		"var/nodes/iqn.b/2001:db8::1,860,1/eth1":                       "node.startup = manual\n",
		"var/send_targets/192.0.2.1,3260/st_config":                    "",
		"var/send_targets/192.0.2.1,3260/iqn.b,2001:db8::1,860,1,eth1": "-> ../../nodes/iqn.b/2001:db8::1,860,1",
	})
	i := &Initiator{roots: []string{tree.Path("etc"), tree.Path("var"), tree.Path("absent")}}
	records, err := i.NodeRecords()
	var got []string
	for _, r := range records {
		got = append(got, fmt.Sprint(r.Target, " ", r.Portal, " ", r.Iface, " ", r.AtBoot, " ", i.RemoveNodeRecord(r), i.RemoveNodeRecord(r)))
	}
	if want := []string{"iqn.a 192.0.2.1:3260 default true <nil> <nil>", "iqn.b [2001:db8::1]:860 eth1 false <nil> <nil>"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	if err := i.RemoveNodeRecord(host.NodeRecord{Path: tree.Path("var/send_targets/192.0.2.1,3260/st_config")}); err == nil {
		t.Error("a file outside the database passes for a record")
	}
	left, _ := fs.Glob(os.DirFS(tree.Root), "*/*/*")
	links, _ := fs.Glob(os.DirFS(tree.Root), "*/*/*/*")
	if !slices.Equal(left, []string{"etc/nodes/README", "var/send_targets/192.0.2.1,3260"}) || len(links) != 1 {
		t.Errorf("left: %q, %q", left, links)
	}
}

func FuzzDiscoveredTargetsAreFitForUse(f *testing.F) {
	f.Add("192.0.2.1:3260,1 iqn.a\n[::]:860,-1 iqn.b\n[fe80::1]:3260,1 ../x")
	f.Fuzz(func(t *testing.T, output string) {
		for _, target := range parseTargets(output, netip.MustParseAddrPort("192.0.2.1:3260")) {
			spec := volume.Spec{Name: "db", Target: target.Name, Portals: target.Portals[:1]}
			if err := spec.Check(); err != nil {
				t.Error(err)
			}
		}
	})
}
