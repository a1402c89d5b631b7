package flexvolume

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/kubevolume"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	session   = secretPrefix + kubevolume.SessionKeys
	discovery = secretPrefix + kubevolume.DiscoveryKeys
)

func TestMountIsOneAttach(t *testing.T) {
	f := start(t)
	first, second := volume.Portal{Host: "192.0.2.17", Port: 3260}, volume.Portal{Host: "192.0.2.33", Port: 3260}
	want := attachment{volume.Spec{
		Name: name, Target: target, LUN: 3, Portals: []volume.Portal{first}, RideOut: f.Defaults().RideOut,
		Labels: opts{"driver": "lund/iscsi", "pod_portals": "192.0.2.17:3260"}, AutoDetach: true, Exclusive: true, Mount: &volume.Mount{Directory: f.dir, Format: true, Once: true, AssumeUnmounted: true, KeepExisting: true},
	}, f.Defaults().Wait}
	want.Takeover = volume.IfDead
	if got := f.mount(opts{"iscsiInterface": "default"}); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}

	want.Portals, want.Interfaces, want.InitiatorName = []volume.Portal{first, second}, []string{"eth1"}, "iqn.me"
	want.RideOut, want.WWID, want.Discover = volume.Forever, "36001405abcdef0123", true
	want.ExtraPaths = []volume.ExtraPath{{Portal: second, Target: "iqn.b", LUN: 4}}
	want.CHAP = volume.CHAP{User: "u", Secret: secret, UserIn: "v", SecretIn: "in"}
	want.DiscoveryCHAP = volume.CHAP{User: "w", Secret: "seek"}
	want.Wait = volume.Wait{MinPaths: 2, Timeout: time.Minute}
	want.Exclusive = false
	want.Labels["pod_portals"] = "192.0.2.17:3260 192.0.2.33:3260"
	want.Mount = &volume.Mount{Directory: f.dir, FS: "xfs", Options: []string{"noatime", "discard"}, Once: true, AssumeUnmounted: true, KeepExisting: true}
	if got := f.mount(opts{
		"portals": "192.0.2.33", "iscsiInterface": "eth1", "initiatorName": "iqn.me", "exclusive": "false", "chapAuthSession": "true",
		session + "username": "u", session + "password": secret, session + "username_in": "v", session + "password_in": "in",
		discovery + "username": "w", discovery + "password": "seek",
		"min_paths": "2", "grace": "0", "timeout": "1m", "ride_out": "forever", "wwid": "naa.6001405abcdef0123", "discover": "true",
		"extra_paths": `[{"portal": "192.0.2.33", "target": "iqn.b", "lun": 4}]`,
		"options":     "noatime,discard", "format": "false", "kubernetes.io/fsType": "xfs",
	}); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	if got := f.mount(opts{"chapAuthSession": "false", session + "username": "u"}); got.CHAP != (volume.CHAP{}) {
		t.Errorf("CHAP is on: %+v", got)
	}
}

func TestWritersAreExclusiveUnlessTheyOptOut(t *testing.T) {
	f := start(t)
	for _, test := range []struct {
		changes opts
		want    string
	}{
		{opts{"takeover": "never"}, "true never"},
		{opts{"options": "ro"}, "true if-dead"}, // the device is writable, and a journal may be replayed
		{opts{"exclusive": "false"}, "false never"},
		{opts{"exclusive": "false", "takeover": "never"}, "false never"},
		{opts{"kubernetes.io/readwrite": "ro", "takeover": "if-dead"}, "false never"},
	} {
		if got := f.mount(test.changes); fmt.Sprint(got.Exclusive, got.Takeover) != test.want {
			t.Errorf("%v gives %t %s, want %s", test.changes, got.Exclusive, got.Takeover, test.want)
		}
	}
}

func TestPortalLists(t *testing.T) {
	f := start(t)
	for _, text := range []string{`[2001:db8::1]:3260,1, 192.0.2.33`, `[ "2001:db8::1", "192.0.2.33:3260,2"]`} {
		got := fmt.Sprint(f.mount(opts{"targetPortal": "-", "portals": text}).Portals)
		if got != "[[2001:db8::1]:3260 192.0.2.33:3260]" {
			t.Errorf("%s became %s", text, got)
		}
	}
}

func TestTheNameDependsOnTheDiskAlone(t *testing.T) {
	f := start(t)
	if got := f.mount(opts{"iqn": strings.ToUpper(target), "lun": "03", "kubernetes.io/pvOrVolumeName": "other"}).Name; got != name {
		t.Errorf("the same disk is also called %s", got)
	}
	if f.mount(opts{"lun": "4"}).Name == name {
		t.Error("another LUN has the same name")
	}
	if err := volume.CheckName(f.mount(opts{"iqn": strings.Repeat("x", 223), "lun": "32767"}).Name); err != nil {
		t.Error(err)
	}
}

func TestBadOptionsAreNamedAndAskNothing(t *testing.T) {
	f := start(t)
	for words, changes := range map[string]opts{
		`unknown option "minpaths"`:          {"minpaths": secret},
		"iqn is missing":                     {"iqn": "-"},
		"lun is missing":                     {"lun": "-"},
		"targetPortal is missing":            {"targetPortal": "-"},
		"option lun":                         {"lun": "-1"},
		"option exclusive":                   {"exclusive": "no"},
		"option takeover: ":                  {"takeover": "always"},
		"every start of the pod":             {"takeover": "Force"},
		"takeover needs exclusive":           {"takeover": "if-dead", "exclusive": "false"},
		"every node log in as one":           {"initiatorName": "iqn.me"},
		"option format":                      {"format": "nope"},
		"option wwid":                        {"wwid": ""},
		"option portals":                     {"portals": `["192.0.2.33"`},
		"option extra_paths":                 {"extra_paths": `[{"iqn": "x"}]`},
		"not both":                           {"iscsiInterface": "eth1", "interfaces": "eth2"},
		"chapAuthSession is true":            {"chapAuthSession": "true", discovery + "username": "u"},
		`"node.session.auth.password": cred`: {"node.session.auth.password": secret, "chapAuthSession": "true"},
		`"chap_secret": credentials`:         {"chap_secret": secret},
	} {
		f.expect("Failure", words, "mount", f.dir, kubelet(changes))
	}
	f.expect("Failure", "not a JSON object", "mount", f.dir, `{"a": `+secret)
	f.expect("Failure", "absolute", "mount", "data", kubelet(nil))
	for _, args := range [][]string{nil, {"mount"}, {"unmount"}, {"expandfs"}} {
		f.expect("Failure", "InvalidArgs", args...)
	}
	if got := f.take(); got != nil {
		t.Errorf("lund was asked %+v", got)
	}
}
